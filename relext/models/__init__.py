"""Models that score the cells of the pair matrix."""
