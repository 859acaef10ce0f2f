"""File formats: audio, text lists and HDF5 archives. This layer contains no numerical code."""
