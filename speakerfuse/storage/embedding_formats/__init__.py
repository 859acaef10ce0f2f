"""Embedding files of other toolkits."""
