"""Corpus readers, and the protocols that turn their recordings into experiments."""
