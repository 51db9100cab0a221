"""Opening archives and pickles from elsewhere, so that nothing in them runs or is written outside their folder."""

import gzip
import pickle
import tarfile
import zlib
from pathlib import Path
from typing import IO, Any

from gene_nas.errors import UserError

MOST_BYTES = 2**30  # CIFAR has under 200 MB

_DATA_TYPES = {
    ("collections", "OrderedDict"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    *((f"numpy.{core}.multiarray", name) for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
}


def unpack(archive: Path, folder: Path) -> None:
    """Unpack the plain files of a `.tar.gz` into `folder`.

    Raises `UserError` if it is damaged or too large, or has a link or a path that leaves the folder.
    """
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            size = 0
            for member in tar:
                if (size := size + member.size + tarfile.BLOCKSIZE) > MOST_BYTES:
                    raise tarfile.TarError(f"it holds more than {MOST_BYTES >> 30} GiB")
                if member.issym() or member.islnk():  # older Pythons' filter can be misled by a chain of them
                    raise tarfile.TarError(f"{member.name!r} is a link")
                tar.extract(member, folder, filter="data")
            stream.read(MOST_BYTES)  # gzip checks its sum at the end
    except (tarfile.TarError, OSError, EOFError, ValueError, zlib.error) as error:
        raise UserError(f"{archive} cannot be unpacked: {error}") from error


def unpickle_data(file: IO[bytes]) -> Any:
    """Read a pickle of Python's and NumPy's data types. Raises `pickle.UnpicklingError` if it names anything else."""
    return _DataUnpickler(file, encoding="latin1").load()


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _DATA_TYPES:
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is refused")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)
