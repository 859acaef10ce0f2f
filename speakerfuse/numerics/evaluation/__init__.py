"""Detection and identification metrics, confidence intervals and cross-validation folds."""
