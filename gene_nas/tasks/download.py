"""Checked downloads into the user's cache, which go on where they broke off."""

import hashlib
import os
import time
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

import platformdirs
import requests
from filelock import FileLock
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

from gene_nas.errors import UserError

_PAUSES = (1, 2)  # seconds before each further round of the addresses, while none of them gives a new byte
_TIMEOUT = 30  # seconds of silence
_BLOCK = 2**16
_PASSING_REFUSALS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def cache_dir() -> Path:
    """Return the folder that downloads are kept in."""
    return Path(os.environ.get("GENE_NAS_CACHE") or platformdirs.user_cache_dir("gene-nas")).expanduser()


def fetch(urls: Sequence[str], checksum: str, name: str, advice: str) -> Path:
    """Return the cached file `name`, after downloading it if need be. Progress is shown on standard error.

    Args:
        urls: Addresses of the same bytes, which are tried in turn.
        checksum: The algorithm and the hash, as in "sha256:731c...". Only a file that matches gets the name.
        name: The file's name in the cache.
        advice: What the user can do instead, to end the message of a failure.

    Raises:
        UserError: If no address gives the file. What has arrived is kept, and the next call asks for the rest.
    """
    path = cache_dir() / name
    try:
        if not _matches(path, checksum):
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_name(f"{name}.lock")):
                if not _matches(path, checksum):  # another process may have fetched it meanwhile
                    _download(urls, checksum, path)
    except OSError as error:
        raise UserError(f"could not download {name}: {error}. {advice}") from error
    return path


def _download(urls: Sequence[str], checksum: str, path: Path) -> None:
    """Go round the addresses until the file is whole. Raises `ConnectionError` with the last failure of each."""
    partial = path.with_name(f"{path.name}.part")
    usable, failures, pauses, furthest = list(urls), {}, list(_PAUSES), _size(partial)
    while True:
        for url in list(usable):
            try:
                resumed = _transfer(url, partial)
            except requests.RequestException as error:
                failures[url] = str(error)
                status = error.response.status_code if error.response is not None else 0
                if 400 <= status < 500 and status not in _PASSING_REFUSALS:
                    usable.remove(url)
                continue
            if _matches(partial, checksum):
                partial.replace(path)
                return
            partial.unlink(missing_ok=True)
            failures[url] = "the file does not match its checksum, and was discarded"
            if not resumed:  # otherwise the fault may lie in the earlier bytes
                usable.remove(url)
        if _size(partial) > furthest:
            furthest, pauses = _size(partial), list(_PAUSES)
        if not usable or not pauses:
            raise ConnectionError("; ".join(f"from {url}, {failure}" for url, failure in failures.items()))
        time.sleep(pauses.pop(0))


def _transfer(url: str, partial: Path) -> bool:
    """Add the rest of the file to `partial`, or all of it if the server cannot skip. Say whether it could."""
    console, start = Console(stderr=True), _size(partial)
    console.print(f"Downloading {url}", markup=False, highlight=False, soft_wrap=True)
    headers = {"Accept-Encoding": "identity"}  # so that a place in the stream is a place in the file
    if start:
        headers["Range"] = f"bytes={start}-"
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        if start and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing was left
            return True
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            start = 0
        length = response.headers.get("Content-Length", "")
        columns = BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()
        with partial.open("ab" if start else "wb") as file, Progress(*columns, console=console) as progress:
            bar = progress.add_task("", completed=start, total=start + int(length) if length.isdigit() else None)
            for block in response.iter_content(_BLOCK):
                progress.advance(bar, file.write(block))
    return start > 0


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _matches(path: Path, checksum: str) -> bool:
    if not path.is_file():
        return False
    algorithm, expected = checksum.split(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest() == expected
