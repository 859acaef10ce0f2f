"""Supervectors with eigenchannel compensation. They load neither numba nor SciPy."""
