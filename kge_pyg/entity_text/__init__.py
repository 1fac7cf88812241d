"""The labels and descriptions of entities as evidence for links."""
