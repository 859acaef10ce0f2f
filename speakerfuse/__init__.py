"""Speaker recognition that you train on your own recordings."""

__version__ = "0.1.0"
