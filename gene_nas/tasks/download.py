"""Checked downloads into the user's cache."""

import os
from pathlib import Path

import pooch

from gene_nas.errors import UserError


def cache_dir() -> Path:
    return Path(os.environ.get("GENE_NAS_CACHE") or pooch.os_cache("gene-nas")).expanduser()


def fetch(url: str, checksum: str, name: str, advice: str) -> Path:
    """The cached file `name`. pooch announces a download on standard error, and keeps it only if it is whole."""
    try:
        return Path(pooch.retrieve(url, checksum, fname=name, path=cache_dir()))
    except ValueError as error:
        raise UserError(f"the download from {url} does not match its checksum, and was discarded. {advice}") from error
    except OSError as error:  # requests' errors among them
        raise UserError(f"could not download {url}: {error}. {advice}") from error
