"""A file that `predict`, `export` or `report` writes, among the user's own files."""

import csv
import io
import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from gene_nas.errors import UserError
from gene_nas.storage.files import PARTIAL, write_whole

_LONGEST_HEADER = 2**17 - 1  # characters; the csv module refuses a longer cell


def output_path(out: str | os.PathLike[str], suffix: str, inputs: Iterable[Path] = ()) -> Path:
    """Return `out` as a path, having checked that writing it can destroy no input and no file of another kind."""
    path = Path(out).expanduser()
    if path.is_dir():
        raise UserError(f"{path} is a folder: give `out` a file, such as {path / ('new' + suffix)}")
    require_no_input(path, inputs)
    if not _is_device(path) and path.resolve().suffix.lower() != suffix:
        link = f", a link to {path.resolve()}" if path.is_symlink() else ""
        raise UserError(f"`out` must name a {suffix} file, not {path}{link}")
    return path


def require_no_input(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse a file that is one of the inputs, under any name."""
    if path.is_file() and any(each.exists() and path.samefile(each) for each in inputs):
        raise UserError(f"{path} is an input, and would be overwritten: give another file")


def require_no_other_table(path: Path, is_own_header: Callable[[Sequence[str]], bool], content: str) -> None:
    """Refuse an existing CSV file, unless it is empty or the same command wrote it. `content` says what that writes.

    A run cannot name all its data: a program may have read any table, and passed on only the numbers.
    """
    if not path.is_file():
        return
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        start = file.read(_LONGEST_HEADER)
    if not start.strip():
        return
    header = next(csv.reader(io.StringIO(start, newline="")))
    if not (header and is_own_header(header)):
        raise UserError(f"{path} holds something other than {content}, perhaps your data: give another file")


def write_output(path: Path, content: bytes) -> None:
    """Replace a file whole or not at all. Its folder may have other writers, so the temporary name is unique."""
    if _is_device(path):
        path.write_bytes(content)
        return
    real = path.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    mode = real.stat().st_mode if real.exists() else None
    write_whole(real, content, partial_name=f".{uuid.uuid4().hex}{PARTIAL}")
    if mode and mode != real.stat().st_mode:
        real.chmod(mode)


def _is_device(path: Path) -> bool:
    """Return whether this is a pipe or a device, which is written to and never replaced."""
    return path.exists() and not path.is_file()
