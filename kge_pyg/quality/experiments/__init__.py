"""The effect of sparsity and noise on link prediction, after Pujara, Augustine and Getoor (2017)."""
