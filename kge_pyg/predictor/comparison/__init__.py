"""Several models and seeds on one split, beside the baselines."""
