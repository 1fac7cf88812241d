"""The probability that a triple is true, from a model's scores and the graph's constraints."""
