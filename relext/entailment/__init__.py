"""A pretrained entailment model as a source of seed facts, and of a signal for uncertain cells."""
