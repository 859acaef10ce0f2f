"""The Python API: one function for each command, from files to files or scores."""
