"""Readers of corpora, knowledge bases, aliases and verdicts."""
