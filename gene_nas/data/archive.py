"""Unpacking a `.tar.gz` that may be damaged or hostile."""

import gzip
import tarfile
import zlib
from pathlib import Path

from gene_nas.errors import UserError

MOST_BYTES = 2**30  # CIFAR has under 200 MB


def unpack(archive: Path, folder: Path) -> None:
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            size = 0
            for member in tar:
                if member.name.startswith("/") or ".." in Path(member.name).parts:
                    raise tarfile.TarError(f"the path {member.name!r} leaves its folder")
                if (size := size + member.size + tarfile.BLOCKSIZE) > MOST_BYTES:
                    raise tarfile.TarError(f"it holds more than {MOST_BYTES >> 30} GiB")
                tar.extract(member, folder, set_attrs=False, filter="data")
            stream.read(MOST_BYTES)  # gzip checks its sum at the end
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{archive} cannot be unpacked: {error}") from error
