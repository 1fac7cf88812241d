"""Knowledge graph identification (Pujara et al. 2013): joint inference over candidate facts in soft logic."""
