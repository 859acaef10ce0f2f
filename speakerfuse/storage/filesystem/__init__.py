"""Atomic writes, file locks, directory scans, standard streams and temporary files."""
