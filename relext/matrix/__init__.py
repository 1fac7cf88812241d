"""Candidate pairs, their features, and the sparse matrix of entity pairs by patterns and relations."""
