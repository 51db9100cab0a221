"""Writing to a folder of results, so that neither a crash, a full disk nor a second writer damages it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from gene_nas.errors import UserError

LOCK, PARTIAL = ".lock", ".partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file in any error of the system, whose own message does not."""
    try:
        yield
    except OSError as error:
        advice = "What is saved stays saved: put that right, and the same command goes on"
        raise OSError(error.errno, f"cannot write to {path}: {error.strerror or error}. {advice}") from error


def hold(folder: Path, activity: str) -> AbstractContextManager:
    """Create the folder if need be, and keep it for this process until the context ends."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout):
            return FileLock(folder / LOCK).acquire(blocking=False)
    raise UserError(f"another {activity} is running in {folder}")


def write_whole(path: Path, content: bytes, partial_name: str = PARTIAL) -> None:
    """Write a file whole or not at all, even if the machine loses power."""
    partial = path.with_name(partial_name)
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
