"""Encoders, which map a graph to entity embeddings or directly to the scores of a query."""
