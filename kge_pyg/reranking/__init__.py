"""The re-ranker: a small network that reorders a model's best candidates by the graph's evidence."""
