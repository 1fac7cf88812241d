"""A model-written sample of facts and texts for the demo."""

from pathlib import Path

FACTS = Path(__file__).with_name("facts.tsv")
TEXTS = Path(__file__).with_name("texts.jsonl")
