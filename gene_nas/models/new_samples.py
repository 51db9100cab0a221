"""Reading samples without labels as a trained model takes them: image files, a table's rows, or arrays."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gene_nas.errors import UserError
from gene_nas.gradients.samples import Samples
from gene_nas.models.new_arrays import ARRAY_SUFFIXES, choose_array, read_arrays, split_name
from gene_nas.storage.model_file import InputFormat, ModelRecord
from gene_nas.tasks.images.arrays import IMAGE_SHAPES, channel_axis, channels_last
from gene_nas.tasks.images.files import SUFFIXES
from gene_nas.tasks.images.folder import image_files, read_images
from gene_nas.tasks.images.image_set import WHITE
from gene_nas.tasks.images.pixel_range import Range, typical_range
from gene_nas.tasks.images.pixels import as_bytes, as_floats, full_opacity
from gene_nas.tasks.interface import ImageFormat
from gene_nas.tasks.tables.cells import as_text, find_columns, listing, name_key
from gene_nas.tasks.tables.preparation import Preparation
from gene_nas.tasks.tables.reading import is_table, read_table

NESTED_INPUTS = "the model's inputs are nested, or are not all tensors"

_SCALE_RATIO = 10  # by which the pixels of an array may be brighter or darker than the training images


@dataclass(frozen=True)
class NewSamples:
    """The samples of one input.

    Attributes:
        source: The input, as messages name it.
        places: A row for each sample, with its `file`, its `line` or its `row`, and any identifiers.
        read: Gives a slice of the samples as the model takes them. Images are decoded only then.
        notices: What the user should know about how they were read.
    """

    source: str
    places: pd.DataFrame
    read: Callable[[slice], Samples]
    notices: list[str] = field(default_factory=list)


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def listed_inputs(inputs: Any) -> list[Any]:
    """Return the separate inputs: each of a list of paths, or else the one path or object."""
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    if isinstance(inputs, list | tuple) and all(map(is_path, inputs)):
        if not inputs:
            raise UserError("there is nothing to predict: give at least one input")
        return list(inputs)
    return [inputs]


def open_samples(given: Any, saved: ModelRecord) -> NewSamples:
    """Open a file, a folder, a data frame or arrays for the saved model, and check that it is of the model's kind."""
    images, table, source = saved.interface.images, saved.interface.table, "the input"
    if is_path(given):
        path, name = split_name(given)
        source, suffix = str(path), path.suffix.lower()
        if not (str(given) and path.exists()):
            raise UserError(f"the input {str(given)!r} does not exist")
        if path.is_dir() or suffix in SUFFIXES:
            if not images:
                raise _wrong_kind(f"{path} is {'a folder' if path.is_dir() else 'an image'}", saved)
            return _image_files(path, images)
        if suffix in ARRAY_SUFFIXES:
            given = read_arrays(path, name)
        elif table:
            return _table(read_table(path, table.columns, keeps_empty_rows=True), table, source)
        elif images and not is_table(path):
            return _image_files(path, images)
        else:
            raise _wrong_kind(f"{path} is no file of {'images' if images else 'arrays'}", saved)
    if table:
        return _table(_as_frame(given, table, source), table, source)
    return _image_array(given, images, source) if images else _tensors(given, saved.inputs, source)


def _wrong_kind(problem: str, saved: ModelRecord) -> UserError:
    interface = saved.interface
    if interface.table:
        return UserError(f"{problem}, and the model takes a table with the columns {listing(interface.table.columns)}")
    if interface.images:
        return UserError(f"{problem}, and the model takes image files, folders of them, or an .npy or .npz of them")
    return UserError(f"{problem}, and the model takes an .npy or .npz file with {interface.describe_input()}")


def numbered_places(count: int) -> pd.DataFrame:
    return pd.DataFrame({"row": np.arange(1, count + 1)})


def table_places(frame: pd.DataFrame) -> pd.DataFrame:
    """Return each row's line in its file, or else its number."""
    return pd.DataFrame({"line": frame.index}) if frame.index.name == "line" else numbered_places(len(frame))


def _table(frame: pd.DataFrame, table: Preparation, source: str) -> NewSamples:
    if len(frame) == 0:
        raise UserError(f"{source} has no rows")
    matrix = table.encode(frame)
    notices = [*_skipped_lines(frame), *table.notices(frame, matrix)]
    places = table_places(frame)
    keys = [name_key(label) for label in frame.columns]
    for name in table.identifiers:
        if keys.count(name_key(name)) == 1:
            is_taken = name in ("file", "line", "row", "prediction") or name.startswith("probability_")
            places[f"input_{name}" if is_taken else name] = as_text(frame[find_columns(frame, [name])[0]]).array
    return NewSamples(source, places, torch.from_numpy(matrix).__getitem__, notices)


def _skipped_lines(frame: pd.DataFrame) -> list[str]:
    """Say if lines between a file's rows got no prediction, since the output then cannot be pasted beside the file."""
    if frame.index.name != "line" or "file" not in frame.attrs:
        return []
    steps = np.diff(frame.index)
    before = frame.iloc[np.flatnonzero(steps > 1)]
    lengths = 1 + sum(as_text(cells).str.count("\n").to_numpy(int) for _, cells in before.items())
    skipped = (before.index + lengths)[steps[steps > 1] > lengths]
    if len(skipped) == 0:
        return []
    return [f"Some lines, such as line {skipped[0]}, hold no row and get no prediction: match the rows by 'line'"]


def _as_frame(given: Any, table: Preparation, source: str) -> pd.DataFrame:
    """Return the samples as a data frame.

    A model that was trained on a matrix calls its columns x0, x1 and so on, and takes a matrix again.
    """
    if isinstance(given, pd.DataFrame):
        return given
    names = [column.name for column in table.table]
    if not all(re.fullmatch(r"x\d+", name) for name in names):
        raise UserError(f"{source} has no names of columns, and the model takes a table with {listing(table.columns)}")
    width = 1 + max(int(name[1:]) for name in names)
    matrix = choose_array(given, lambda shape: shape[1:] == (width,), f"(rows, {width})", source)
    return pd.DataFrame(matrix).add_prefix("x")


def _image_files(path: Path, images: ImageFormat) -> NewSamples:
    files = image_files([path])
    return NewSamples(
        str(path),
        pd.DataFrame({"file": [str(file) for file in files]}, dtype=object),
        lambda part: _pixels(read_images(files[part], images.input_shape[1:], images.pixel_range)),
    )


def _pixels(images: np.ndarray) -> Tensor:
    return torch.from_numpy(images).permute(0, 3, 1, 2).float() / WHITE


def _image_array(given: Any, images: ImageFormat, source: str) -> NewSamples:
    """Open an array of images, whose values are bytes or on the scale of the training arrays."""

    def fits(shape: tuple[int, ...]) -> bool:
        is_one_colour_image = len(shape) == 3 and shape[2] in (3, 4) and shape[1:] != images.input_shape[1:]
        return (len(shape) == 3 and not is_one_colour_image) or (len(shape) == 4 and channel_axis(shape) is not None)

    array = channels_last(_require_numbers(choose_array(given, fits, IMAGE_SHAPES, source), source), source)
    pixel_range = (0, WHITE) if array.dtype == np.uint8 else images.pixel_range
    if not np.isfinite([array.min(), array.max()]).all():
        raise UserError(f"{source} has a pixel that is NaN or infinite: give it a number")
    _require_scale(array[..., :3], pixel_range, max(images.mean), source)
    size = images.input_shape[1:]
    opaque = full_opacity(array)

    def read(part: slice) -> Tensor:
        if array.dtype == np.uint8:
            return _pixels(as_bytes(array[part], size, pixel_range).copy())
        return _pixels(as_floats(array[part], size, pixel_range, opaque))

    return NewSamples(source, numbered_places(len(array)), read)


def _require_scale(array: np.ndarray, pixel_range: Range, mean: float, source: str) -> None:
    """Refuse images that are all far darker or brighter than the training images, whose `mean` is on a scale to 255."""
    (black, white), (low, high) = pixel_range, typical_range(array.__getitem__, len(array))
    is_dark = array.dtype != np.uint8 and 0 < (high - low) / (white - black) < min(1 / _SCALE_RATIO, mean / WHITE)
    if is_dark or high - low > _SCALE_RATIO * (white - black):
        raise UserError(
            f"{source} has pixels from {low:g} to {high:g}, and the training images from {black:g} to {white:g}: "
            "put it on their scale"
        )


def _require_numbers(array: np.ndarray, source: str) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise UserError(f"{source} holds values of the type {array.dtype}, not numbers")
    return array


def input_names(formats: Sequence[InputFormat]) -> list[str]:
    """Return the names of a model's inputs, in an .npz file and in ONNX."""
    return [each.keyword or ("input" if len(formats) == 1 else f"input_{place}") for place, each in enumerate(formats)]


def as_batch(parts: Sequence[Tensor], formats: Sequence[InputFormat]) -> Samples:
    """Return a tensor for each of the formats in its type, and together as the model is called with them."""
    parts = [part.to(getattr(torch, each.dtype)) for part, each in zip(parts, formats, strict=True)]
    if formats[0].keyword:
        return dict(zip(input_names(formats), parts, strict=True))
    return parts[0] if len(parts) == 1 else tuple(parts)


def made_up_batch(formats: Sequence[InputFormat], size: int) -> Samples:
    """Return a fixed batch of noise, in which each input stays within the bounds of its training samples."""
    random = np.random.RandomState(0)
    parts = []
    for wanted in formats:
        values = torch.from_numpy(random.uniform(*wanted.bounds, (size, *wanted.shape)))
        is_real = getattr(torch, wanted.dtype).is_floating_point
        parts.append(values if is_real else values.round())
    return as_batch(parts, formats)


def _require_formats(formats: list[InputFormat] | None) -> list[InputFormat]:
    if not formats:
        raise UserError(f"{NESTED_INPUTS}: call it through gene_nas.load_model")
    return formats


def _tensors(given: Any, stored: list[InputFormat] | None, source: str) -> NewSamples:
    formats = _require_formats(stored)
    names = input_names(formats)
    if len(formats) == 1:
        named = {names[0]: given}
    else:
        named = dict(zip(names, given, strict=True)) if isinstance(given, tuple) and len(given) == len(names) else given
        if not (isinstance(named, Mapping) and set(names) <= set(named)):
            raise UserError(f"the model takes {len(names)} arrays, and {source} must name them {listing(names)}")
    arrays = [_tensor_array(named[name], each, source) for name, each in zip(names, formats, strict=True)]
    if len(counts := {len(array) for array in arrays}) > 1:
        raise UserError(f"the arrays of {source} differ in length: {', '.join(f'{len(each):,}' for each in arrays)}")

    def read(part: slice) -> Samples:
        return as_batch([torch.from_numpy(_native(array[part])) for array in arrays], formats)

    return NewSamples(source, numbered_places(counts.pop()), read)


def _tensor_array(given: Any, wanted: InputFormat, source: str) -> np.ndarray:
    """Whole numbers are taken for tokens or their mask, which may be padded to another length than in training."""
    is_whole = not getattr(torch, wanted.dtype).is_floating_point

    def fits(shape: tuple[int, ...]) -> bool:
        return len(shape) == 1 + len(wanted.shape) and (shape[1:] == wanted.shape or (is_whole and len(shape) == 2))

    shape = f"({', '.join(map(str, ('samples', *wanted.shape)))})"
    array = _require_numbers(choose_array(given, fits, shape, source), source)
    if is_whole and array.dtype.kind == "f" and not (array % 1 == 0).all():
        raise UserError(
            f"{source} holds fractions or NaN, and the model takes whole numbers of the type {wanted.dtype}"
        )
    return array


def _native(array: np.ndarray) -> np.ndarray:
    """Return a copy that torch can take: writable, and in this machine's byte order."""
    return array.astype(array.dtype.newbyteorder("="), order="C")
