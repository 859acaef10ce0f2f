"""Download of corpus archives from OpenSLR or a mirror."""

import hashlib
import http.client
import logging
import shutil
import tarfile
import tempfile
import urllib.request
from pathlib import Path
from typing import IO

from speakerfuse.errors import InputError

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60


def download_directory(url: str, member_directory: str, destination: Path) -> None:
    """Extract `member_directory` of the .tar.gz at `url`, and its sibling files, to `destination`.

    The archive must match the md5sum.txt in the same URL directory. The extracted directory is
    created atomically.
    """
    log.info("downloading %s", url)
    destination.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(".partial", "download.", destination) as staging_directory,
        tempfile.TemporaryFile(dir=staging_directory) as archive,
    ):
        try:
            expected_md5 = _fetch_published_md5(url)
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                shutil.copyfileobj(response, archive)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise InputError(
                f"{url}: the download failed ({error}). Try again, or specify another --mirror."
            ) from None
        archive.seek(0)
        actual_md5 = hashlib.file_digest(
            archive, lambda: hashlib.md5(usedforsecurity=False)
        ).hexdigest()
        if actual_md5 != expected_md5:
            raise InputError(
                f"{url}: its MD5 is {actual_md5}, not the published {expected_md5}. Try again."
            )
        _extract_archive(archive, Path(staging_directory), url)
        extracted_directory = Path(staging_directory, member_directory)
        if not extracted_directory.is_dir():
            raise InputError(f"{url}: contains no directory {member_directory}")
        for path in list(extracted_directory.parent.iterdir()):
            if path.is_file() and not (destination / path.name).exists():
                path.rename(destination / path.name)
        extracted_directory.rename(destination / extracted_directory.name)


def _fetch_published_md5(url: str) -> str:
    base_url, _, file_name = url.rpartition("/")
    with urllib.request.urlopen(f"{base_url}/md5sum.txt", timeout=_TIMEOUT_SECONDS) as response:
        lines: list[str] = response.read().decode().splitlines()
    for fields in map(str.split, lines):
        if fields[1:] and fields[1].lstrip("*") == file_name:
            return fields[0]
    raise InputError(f"{base_url}/md5sum.txt: has no line for {file_name}")


def _extract_archive(archive: IO[bytes], output_directory: Path, url: str) -> None:
    """Extract the regular files of `archive`. `url` names it in the error message."""
    archive.seek(0)
    try:
        with tarfile.open(fileobj=archive, mode="r|gz") as tar:
            tar.extractall(output_directory, filter(tarfile.TarInfo.isfile, tar), filter="data")
    except tarfile.TarError as error:
        raise InputError(f"{url}: cannot be unpacked: {error}") from None
