"""Checks that make it safe to read an untrusted HDF5 file."""

import math
from pathlib import Path
from typing import BinaryIO

import h5py

from speakerfuse.errors import InputError

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# The exceptions that h5py raises for a damaged file. SystemError occurs while it visits links.
HDF5_ERRORS = (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError, SystemError)
# For any other filter, HDF5 would search the local machine for a plug-in and execute it.
_BUILT_IN_FILTERS = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
    h5py.h5z.FILTER_SHUFFLE,
}


def is_hdf5(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE


def format_hdf5_error(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"it is missing {error}"
    return str(error).partition("\n")[0]


def open_hdf5(source: Path | BinaryIO) -> h5py.File:
    # No locking: archives are never modified in place, and locks fail on many network file systems.
    # No chunk cache: each chunk is read once, so the cache would only add a copy.
    try:
        return h5py.File(source, locking=False, rdcc_nbytes=0)
    except OSError as error:
        if "file locking flag" in str(error):
            raise InputError(
                f"{source}: is already open in this process. Close it, or open it "
                "with locking=False."
            ) from None
        raise


def collect_datasets(file: h5py.File, max_compression: int) -> dict[str, h5py.Dataset]:
    """Return all datasets of `file` by path.

    External data is rejected, as is a total declared size above `max_compression` times the file
    size.
    """
    links: dict[str, object] = {}
    file.visititems_links(links.__setitem__)
    datasets = {}
    for name, link in links.items():
        node = file[name] if isinstance(link, h5py.HardLink) else None
        if node is None or (isinstance(node, h5py.Dataset) and (node.is_virtual or node.external)):
            raise InputError(f"its {name} is stored in another file, which is not read")
        if isinstance(node, h5py.Dataset):
            _validate_storage(name, node)
            datasets[name] = node
    declared_sizes = {name: _compute_declared_size(dataset) for name, dataset in datasets.items()}
    if sum(declared_sizes.values()) > max_compression * (file_size := file.id.get_filesize()):
        largest_name = max(declared_sizes, key=declared_sizes.__getitem__)
        raise InputError(
            f"its {largest_name} declares {declared_sizes[largest_name]:,} bytes, and the limit is "
            f"{max_compression:,} times the file's {file_size:,}. "
            "If it is not damaged, expand it with `h5repack -f NONE`."
        )
    return datasets


def _validate_storage(name: str, dataset: h5py.Dataset) -> None:
    """Reject a dataset that needs a filter plug-in or is not fully allocated."""
    properties = dataset.id.get_create_plist()
    filters = {properties.get_filter(index)[0] for index in range(properties.get_nfilters())}
    if plugin_filters := filters - _BUILT_IN_FILTERS:
        raise InputError(
            f"its {name} needs the HDF5 plug-in {min(plugin_filters)}, which is not run. "
            "Expand it with `h5repack -f NONE`."
        )
    # HDF5 would return zeros for unallocated data.
    if not filters and (n_stored_bytes := dataset.id.get_storage_size()) < dataset.nbytes:
        raise ValueError(
            f"{name} declares the shape {dataset.shape}, but stores only {n_stored_bytes:,} of "
            f"{dataset.nbytes:,} bytes"
        )


def _compute_declared_size(dataset: h5py.Dataset) -> int:
    """Return the uncompressed size in bytes, at least one chunk: HDF5 expands entire chunks."""
    n_elements = dataset.size and max(dataset.size, math.prod(dataset.chunks or ()))
    return int(n_elements * dataset.dtype.itemsize)
