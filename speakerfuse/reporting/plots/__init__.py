"""Plots. No other package imports matplotlib."""
