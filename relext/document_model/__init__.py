"""The fine-tuned document-level encoder of the preset `best`."""
