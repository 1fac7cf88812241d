"""Entity resolution: the pairs of entities that are probably the same thing."""
