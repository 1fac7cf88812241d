"""Mention detection, entity linking and coreference resolution."""
