"""HDF5 archives: the shared reader and writer, and one module for each archive type."""
