"""Pickling what the workers need, so that those of one machine share one copy of its arrays."""

import mmap
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from gene_nas.errors import UserError

_ALIGNMENT = 64


@contextmanager
def explained_pickling() -> Iterator[None]:
    """Turn any failure of a block that pickles into a `UserError`."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:  # an object's own pickling can raise anything
        cause = error.__cause__ or error
        raise UserError(
            f"the space, the task or a metric cannot be pickled ({cause}). Create that object where it is used, "
            "or set `workers` to 1, with no `timeout`"
        ) from error


class SharedPickle(NamedTuple):
    """A pickle in a folder. Its NumPy arrays lie in a file of their own, at `spans`, which each reader maps."""

    folder: Path
    spans: list[slice]

    @classmethod
    def dump(cls, value: Any, folder: Path) -> "SharedPickle":
        """Write a value into an empty folder. Raises `UserError` if it cannot be pickled."""
        buffers: list[pickle.PickleBuffer] = []
        with (folder / "objects").open("wb") as file, explained_pickling():
            cloudpickle.dump(value, file, protocol=5, buffer_callback=buffers.append)
        spans = []
        with (folder / "arrays").open("wb") as file:
            for buffer in buffers:
                start = file.tell()
                file.write(buffer.raw())
                spans.append(slice(start, file.tell()))
                file.write(bytes(-file.tell() % _ALIGNMENT))
            file.write(b"\0")  # an empty file cannot be mapped
        return cls(folder, spans)

    def load(self) -> Any:
        """Return the value. A write to one of its arrays changes this process's copy alone."""
        with (self.folder / "arrays").open("rb") as file:
            arrays = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        with (self.folder / "objects").open("rb") as file:
            return pickle.load(file, buffers=[arrays[span] for span in self.spans])


def array_bytes(value: Any) -> int:
    """Return the size of the NumPy arrays that a value holds. Raises `UserError` if it cannot be pickled."""
    buffers: list[pickle.PickleBuffer] = []
    with explained_pickling():
        cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return sum(buffer.raw().nbytes for buffer in buffers)
