"""Surface patterns: dependency paths between two mentions, and their negation scope."""
