"""Find the incorrect triples of a graph without labels."""
