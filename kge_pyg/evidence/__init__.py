"""The graph's evidence for a candidate triple: mined rules and features. Nothing here imports torch."""
