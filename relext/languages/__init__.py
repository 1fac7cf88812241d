"""Languages other than English: detection, and the adaptation of their parses to the pattern rules."""
