"""Audio decoding, and the data directories that list recordings and segments."""
