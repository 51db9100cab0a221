"""Finding the samples to predict in an .npy or .npz file, or among arrays in memory."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from gene_nas.errors import UserError

ARRAY_SUFFIXES = (".npy", ".npz")


def split_name(given: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Return an input's path, and the name of the array if it is given as `FILE.npz:NAME`.

    >>> [str(split_name(text)[1]) for text in ("data.npz:x_test", "data.npz", "C:/photos")]
    ['x_test', 'None', 'None']
    """
    file, _, name = str(given).rpartition(":")
    if file.lower().endswith(".npz") and not Path(given).expanduser().exists():
        return Path(file).expanduser(), name
    return Path(given).expanduser(), None


def read_arrays(path: Path, name: str | None) -> np.ndarray | dict[str, np.ndarray]:
    """Return the array of an .npy file, which stays on disk, the named one of an .npz file, or all of its arrays."""
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        with content:
            if name is None or name in content:
                return dict(content) if name is None else content[name]
    except Exception as error:  # a damaged file can raise nearly anything
        is_pickle = "pickle" in str(error) or "Python objects" in str(error)
        reason = "it holds something other than arrays of numbers" if is_pickle else error
        raise UserError(
            f"{path} cannot be read ({reason}): give a file that numpy.save or numpy.savez wrote"
        ) from error
    raise UserError(f"{path} has no array {name!r}: it has {', '.join(content.files)}")


def choose_array(given: Any, fits: Callable[[tuple[int, ...]], bool], wanted: str, source: str) -> np.ndarray:
    """Return the array, or the only one of a mapping whose shape `fits`. `wanted` describes that shape in errors."""
    named = given if isinstance(given, Mapping) else {"": given}
    arrays = {name: _as_array(each, source) for name, each in named.items()}
    fitting = [name for name, array in arrays.items() if fits(array.shape)]
    if not fitting:
        shapes = ", ".join(f"{array.shape} in {name}" if name else str(array.shape) for name, array in arrays.items())
        raise UserError(f"the model takes an array of the shape {wanted}, and {source} has {shapes or 'none'}")
    if len(fitting) > 1:
        raise UserError(
            f"{source} has several arrays that the model could take ({', '.join(fitting)}): "
            f"name one, as in FILE.npz:{fitting[-1]}"
        )
    if arrays[fitting[0]].size == 0:
        raise UserError(f"{source} has no samples")
    return arrays[fitting[0]]


def _as_array(value: Any, source: str) -> np.ndarray:
    if isinstance(value, Tensor):
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() and value.element_size() < 4 else value).numpy()
    try:
        return np.asarray(value)
    except ValueError as error:
        raise UserError(f"{source} is not one array: {error}") from error
