"""Finding the data that an argument names, and loading it as a task."""

import copy
import os
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from torch import nn

from gene_nas.errors import UserError
from gene_nas.metrics.quality import QUALITY_METRICS
from gene_nas.planning.spaces import PathLike, SpaceSource
from gene_nas.planning.user_code import blamed, load_object, names_code
from gene_nas.spec.presets import DATASETS, dataset_name
from gene_nas.storage.format_1_images import format_1_task
from gene_nas.tasks.images.arrays import require_labelled
from gene_nas.tasks.images.cifar import CIFARS
from gene_nas.tasks.images.datasets import built_in_task, own_task
from gene_nas.tasks.images.npz import read_npz
from gene_nas.tasks.images.task import ImageTask
from gene_nas.tasks.sources import made_dense
from gene_nas.tasks.tables.reading import TABLE_SUFFIXES, read_table
from gene_nas.tasks.tables.task import TableTask
from gene_nas.tasks.task import Task
from search_spaces import NetworkShape

DataLike: TypeAlias = PathLike | Task | pd.DataFrame | tuple[Any, Any] | Any
Arrays = dict[str, tuple[Any, Any]]


@dataclass(frozen=True)
class DataSource:
    """Data before it is loaded. `name` is a built-in set's, or says where the user's own came from."""

    name: str
    kind: Literal["images", "table", "arrays", "task"]
    content: Any
    data_dir: Path | None = None

    @property
    def stored_data_dir(self) -> str | None:
        return str(self.data_dir.absolute()) if self.data_dir else None

    @property
    def default_space(self) -> str:
        if self.kind == "task":
            return "convnet" if len(self.content.input_shape) == 3 else "mlp"
        return "nb201" if self.name in CIFARS else "convnet" if self.kind == "images" else "mlp"


@dataclass(frozen=True, kw_only=True)
class Loading:
    """How to load a data source. The source's own validation and test samples are read only if they are asked for."""

    target: str | None = None
    metric: str | None = None
    resolution: int | None = None
    eight_bit: bool = False
    validation: bool = True
    test: bool = True


def find_data(given: DataLike, data_dir: PathLike | None, space: SpaceSource | None) -> DataSource:
    """Say what kind of data this is. Arrays are images only if they look so, and the space may want images."""
    if isinstance(given, str) and dataset_name(given) in DATASETS:
        return DataSource(dataset_name(given), "images", None, Path(data_dir).expanduser() if data_dir else None)
    if not isinstance(given, str | os.PathLike):
        return _from_object(given, None, space)
    if names_code(given):
        value = load_object(str(given), "task", _looks_like_task)
        if callable(value):
            with blamed(f"{given}, called with no arguments to give a task,"):
                value = value()
        return _from_object(value, str(given), space)
    if not (given and (path := Path(given).expanduser()).exists()):
        raise UserError(
            f"unknown dataset {str(given)!r}: choose from {', '.join(DATASETS)}, or give a folder, a table, an .npz or "
            "a file.py:name that exists"
        )
    name = str(path.absolute())
    if path.is_dir():
        return DataSource(name, "images", path)
    if path.suffix.lower() in (*TABLE_SUFFIXES, ".txt"):
        return DataSource(name, "table", path)
    arrays = read_npz(path)
    return DataSource(name, "images", path) if _are_images(arrays, space) else DataSource(name, "arrays", arrays)


def _looks_like_task(value: Any, module: ModuleType) -> bool:
    return isinstance(value, Task) or (callable(value) and value is vars(module).get("task"))


def _from_object(value: Any, name: str | None, space: SpaceSource | None) -> DataSource:
    if isinstance(value, pd.DataFrame):
        return DataSource(name or "task", "table", value)
    is_pair = isinstance(value, tuple | list) and len(value) == 2
    if is_pair and not isinstance(value[0], tuple | dict):
        value = made_dense(value[0]), value[1]
        arrays = {"train": value}
        kind: Any = "images" if _are_images(arrays, space) else "arrays"
        return DataSource(name or "arrays", kind, tuple(value) if kind == "images" else arrays)
    try:
        task = value if isinstance(value, Task) else Task(value)
        task.has_classes  # noqa: B018  # it reads the first samples
    except UserError as error:
        raise UserError(f"unknown dataset of the type {type(value).__name__}: {error}") from error
    return DataSource(name or "task", "task", task)


def _are_images(arrays: Arrays, space: SpaceSource | None) -> bool:
    inputs, targets = map(np.asarray, arrays["train"])
    if space and space.scalable:
        return True
    if inputs.ndim not in (3, 4) or _is_regression(targets):
        return False
    return inputs.dtype == np.uint8 or space is None or space.name == "convnet" or not space.is_choices


def _is_regression(targets: np.ndarray) -> bool:
    return targets.dtype.kind == "f" and bool((targets[np.isfinite(targets)] % 1).any())


def load_task(source: DataSource, space: SpaceSource, how: Loading) -> Task:
    """Load the data as a task that has not yet been split."""
    if how.target is not None and source.kind != "table":
        raise UserError(f"`target` names a column, and {source.name} is not a table: leave it out")
    kind: Any = how.metric and ("classes" if QUALITY_METRICS[how.metric].for_classes else "numbers")
    if source.kind == "images":
        return _image_task(source, space, how)
    if source.kind == "table":
        return _table_task(source, how.target, kind)
    task = copy.copy(source.content) if source.kind == "task" else _array_task(source.content, space, kind)
    task.validation, task.test = task.validation if how.validation else None, task.test if how.test else None
    return task


def _image_task(source: DataSource, space: SpaceSource, how: Loading) -> ImageTask:
    if source.name in DATASETS:
        return built_in_task(source.name, source.data_dir, how.test)
    longest = how.resolution or getattr(space.definition, "longest_side", None)
    if space.scalable:
        longest = max(longest or 0, NetworkShape.resolution)
    load = format_1_task if how.eight_bit else own_task
    return load(source.content, longest, how.validation, how.test)


def _table_task(source: DataSource, target: str | None, kind: Any) -> TableTask:
    frame = source.content
    if isinstance(frame, Path):
        frame = read_table(frame, [target] if target else [])
    if target is None:
        columns = ", ".join(map(str, frame.columns[:30]))
        raise UserError(f"a table needs `target`, the column to predict: {source.name} has {columns}")
    return TableTask(frame, target, kind)


def _array_task(arrays: Arrays, space: SpaceSource, kind: Any) -> Task:
    """Return arrays as a task: prepared as a table for the space mlp, and as they are for the user's own models."""
    inputs, targets = arrays["train"]
    if space.name == "mlp" and np.ndim(inputs) == 2 and np.size(targets) == len(inputs):
        frames = {name: _frame(*pair) for name, pair in arrays.items()}
        task = TableTask(frames.pop("train"), "target", kind, **frames)
        if task.has_classes:
            require_labelled(np.ravel(targets)[pd.notna(np.ravel(targets))], "the dataset")
        return task
    targets, names = np.asarray(targets), None
    if targets.dtype.kind in "OSU":
        names = np.unique(np.concatenate([np.ravel(each) for _, each in arrays.values()]).astype(str))
        arrays = {name: (x, names.searchsorted(np.asarray(y).astype(str))) for name, (x, y) in arrays.items()}
    loss_fn = nn.MSELoss() if kind == "numbers" or (kind is None and _is_regression(targets)) else None
    sets: dict[str, Any] = {name: arrays.get(name) for name in ("validation", "test")}
    return Task(arrays["train"], loss_fn=loss_fn, class_names=None if names is None else names.tolist(), **sets)


def _frame(inputs: Any, targets: Any) -> pd.DataFrame:
    if not isinstance(inputs, pd.DataFrame):
        inputs = pd.DataFrame(np.asarray(inputs)).add_prefix("x")
    return inputs.reset_index(drop=True).assign(target=np.ravel(targets))
