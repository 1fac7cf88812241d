"""Dependency parsing of raw text in local processes or on a Dask cluster, with an optional cache."""
