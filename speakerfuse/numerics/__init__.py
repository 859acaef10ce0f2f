"""Numerical algorithms on arrays. No module here opens a file or prints."""
