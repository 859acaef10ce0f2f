"""Diagonal Gaussian mixtures: training, speaker models and scoring."""
