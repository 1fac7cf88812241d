"""The link prediction training loop and its components."""
