"""The training loop that UBMs, HMMs and subspaces share."""
