"""The one file that `predict` or `export` writes, among the user's own files."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path

from gene_nas.errors import UserError
from gene_nas.storage.files import PARTIAL, write_whole


def output_path(out: str | os.PathLike[str], suffix: str, inputs: Iterable[Path] = ()) -> Path:
    """Return `out` as a path, having checked that writing it can destroy no input and no file of another kind."""
    path = Path(out).expanduser()
    if path.is_dir():
        raise UserError(f"{path} is a folder: give `out` a file, such as {path / ('new' + suffix)}")
    if path.is_file() and any(each.exists() and path.samefile(each) for each in inputs):
        raise UserError(f"{path} is an input, and would be overwritten: give another `out`")
    if not _is_device(path) and path.resolve().suffix.lower() != suffix:
        link = f", a link to {path.resolve()}" if path.is_symlink() else ""
        raise UserError(f"`out` must name a {suffix} file, not {path}{link}")
    return path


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
