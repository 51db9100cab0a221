"""Unpacking a `.tar.gz` that may be damaged or hostile."""

import gzip
import tarfile
import zlib
from pathlib import Path

from gene_nas.errors import UserError

MOST_BYTES = 2**30  # CIFAR has under 200 MB


def unpack(archive: Path, folder: Path) -> None:
    """Its plain files. tarfile's own filters came only with Python 3.11.4."""
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            size = 0
            for member in tar:
                if member.name.startswith("/") or ".." in Path(member.name).parts:
                    raise tarfile.TarError(f"the path {member.name!r} leaves its folder")
                if (size := size + member.size + tarfile.BLOCKSIZE) > MOST_BYTES:
                    raise tarfile.TarError(f"it holds more than {MOST_BYTES >> 30} GiB")
                if member.isfile() and (content := tar.extractfile(member)):
                    (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / member.name).write_bytes(content.read())
                elif not member.isdir():
                    raise tarfile.TarError(f"{member.name!r} is a link or a device, which could leave its folder")
            stream.read(MOST_BYTES)  # gzip checks its sum at the end
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{archive} cannot be unpacked: {error}") from error
