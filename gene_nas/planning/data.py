"""Finding the data that an argument names, and loading it as a task. Each kind of source is one class."""

import copy
import itertools
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from torch import nn

from gene_nas.errors import UserError
from gene_nas.planning.spaces import PathLike
from gene_nas.planning.user_code import blamed, load_object, names_code
from gene_nas.spec.data import DATASETS, dataset_name
from gene_nas.spec.schedules import TABLE_DEFAULTS
from gene_nas.storage.image_readers import IMAGE_READERS
from gene_nas.storage.migrations import ImageReader
from gene_nas.tasks.classes import label_type_of
from gene_nas.tasks.images.arrays import require_labelled
from gene_nas.tasks.images.built_in import BUILT_IN_IMAGES
from gene_nas.tasks.images.datasets import built_in_task
from gene_nas.tasks.images.folder import list_split
from gene_nas.tasks.images.layout import find_splits
from gene_nas.tasks.images.npz import read_npz
from gene_nas.tasks.images.task import ImageTask
from gene_nas.tasks.sources import made_dense
from gene_nas.tasks.tables.cells import name_key
from gene_nas.tasks.tables.reading import is_table, read_table
from gene_nas.tasks.tables.task import TableTask
from gene_nas.tasks.tables.text import TextTask, holds_only_text
from gene_nas.tasks.task import Task
from search_spaces import InputNeeds, TaskShape

DataLike: TypeAlias = PathLike | Task | pd.DataFrame | tuple[Any, Any] | Any

_FOR_PHOTOS_AND_TEXT = "pretrained"
_FOR_IMAGES = "convnet"
_FOR_ROWS = "mlp"
_UNREAD_TABLES = (".txt", ".xls", ".xlsm", ".xlsb", ".ods", ".numbers", ".gz", ".bz2", ".xz", ".zst", ".json", ".jsonl")
_SOME_IMAGES = TaskShape((3, 32, 32), 2)
_SOME_ROWS = TaskShape((8,), 2)


@dataclass(frozen=True, kw_only=True)
class Loading:
    """How to load a data source. Its own validation and test samples are read only if they are asked for.

    Attributes:
        target_kind: What the targets are to be taken as. With None, the data decides.
        inputs: What the space needs, with the size at which photos are held.
        image_reader: The reader of the user's images, which a stored run or training names.
        test_rows: A table's test rows, as a file or a data frame.
        plain_labels: Whether a table's target is read as a stored run or training with plain columns read it.
    """

    target: str | None = None
    target_kind: Literal["classes", "numbers"] | None = None
    inputs: InputNeeds = field(default_factory=InputNeeds)
    image_reader: ImageReader = "standard"
    validation: bool = True
    test: bool = True
    test_rows: PathLike | pd.DataFrame | None = None
    plain_labels: bool = False


@dataclass(frozen=True)
class DataSource(ABC):
    """Data before it is loaded. `name` is a built-in set's, or says where the user's own came from."""

    name: str
    data_dir: Path | None = field(default=None, kw_only=True)

    has_columns = False
    is_own_code = False
    is_benchmark = False  # whether its test set is a published one

    @property
    def stored_data_dir(self) -> str | None:
        return str(self.data_dir) if self.data_dir else None

    @property
    def has_images(self) -> bool:
        """Whether it is read as images when no space asks for anything else."""
        return False

    def default_space(self, target: str | None, of_the_split: Iterable[str], kinds: Mapping[str, str]) -> str:
        return _FOR_IMAGES if self.has_images else _FOR_ROWS

    @property
    def rough_shape(self) -> TaskShape | None:
        """Roughly its samples' shape, if how they are read or trained on depends on what the space needs."""
        return None

    def load(self, how: Loading) -> Task:
        """Return the data as a task that has not yet been split."""
        if how.target is not None and not self.has_columns:
            raise UserError(f"`target` names a column, and {self.name} is not a table: leave it out")
        if how.test_rows is not None and not self.has_columns:
            raise UserError(f"`test` gives a table its test rows, and {self.name} is not a table: leave it out")
        task = self._read(how)
        if task.has_columns and how.inputs.form == "table":
            task.defaults = TABLE_DEFAULTS
        if not how.validation:
            task.validation = None
        if not how.test:
            task.test = None
        return task

    @abstractmethod
    def _read(self, how: Loading) -> Task: ...


@dataclass(frozen=True)
class _BuiltIn(DataSource):
    """One of the built-in sets of images."""

    @property
    def is_benchmark(self) -> bool:  # type: ignore[override]
        return BUILT_IN_IMAGES[self.name].is_benchmark

    @property
    def has_images(self) -> bool:
        return True

    def default_space(self, target: str | None, of_the_split: Iterable[str], kinds: Mapping[str, str]) -> str:
        return BUILT_IN_IMAGES[self.name].default_space

    def _read(self, how: Loading) -> Task:
        return built_in_task(self.name, self.data_dir, how.test)


@dataclass(frozen=True)
class _Folder(DataSource):
    """A folder of images, with a folder for each class."""

    path: Path

    @property
    def has_images(self) -> bool:
        return True

    @property
    def rough_shape(self) -> TaskShape:
        return _SOME_IMAGES

    def default_space(self, target: str | None, of_the_split: Iterable[str], kinds: Mapping[str, str]) -> str:
        return _FOR_PHOTOS_AND_TEXT

    def _read(self, how: Loading) -> Task:
        if how.inputs.most_bytes:
            paths, _, _ = list_split(find_splits(self.path)[0])
            how = _within_memory(how, len(paths))
        return _image_task(self.path, how)


@dataclass(frozen=True)
class _Table(DataSource):
    """A table, as a file or a data frame."""

    table: Path | pd.DataFrame

    _frames: dict[str | None, pd.DataFrame] = field(default_factory=dict)  # so that a file is read once

    has_columns = True

    @property
    def rough_shape(self) -> TaskShape:
        return _SOME_ROWS

    def _frame(self, target: str | None) -> pd.DataFrame:
        if isinstance(self.table, pd.DataFrame):
            return self.table
        if target not in self._frames:
            self._frames[target] = read_table(self.table, [target] if target else [])
        return self._frames[target]

    def default_space(self, target: str | None, of_the_split: Iterable[str], kinds: Mapping[str, str]) -> str:
        if target and holds_only_text(self._frame(target), target, of_the_split, kinds):
            return _FOR_PHOTOS_AND_TEXT
        return _FOR_ROWS

    def _read(self, how: Loading) -> Task:
        frame = self._frame(how.target)
        if how.target is None:
            columns = ", ".join(map(str, frame.columns[:30]))
            raise UserError(f"a table needs `target`, the column to predict: {self.name} has {columns}")
        test = how.test_rows
        if isinstance(test, str | os.PathLike):
            test = read_table(Path(test).expanduser(), [how.target])
        kind = TextTask if how.inputs.reads_text else TableTask
        return kind(frame, how.target, how.target_kind, how.plain_labels, test=test)


@dataclass(frozen=True)
class _Arrays(DataSource):
    """Pairs of inputs and targets by the name of their set, from memory or from the .npz file at `path`."""

    sets: dict[str, tuple[Any, Any]]
    path: Path | None = None

    @property
    def has_images(self) -> bool:
        inputs, targets = self.sets["train"]
        return np.ndim(inputs) in (3, 4) and not _is_regression(np.asarray(targets))

    @property
    def _is_matrix(self) -> bool:
        inputs, targets = self.sets["train"]
        return np.ndim(inputs) == 2 and np.size(targets) == len(inputs)

    @property
    def rough_shape(self) -> TaskShape | None:
        if self._is_matrix:
            return TaskShape(np.shape(self.sets["train"][0])[1:], 2)
        return _SOME_IMAGES if self.has_images else None

    def _read(self, how: Loading) -> Task:
        inputs, targets = self.sets["train"]
        if self.has_images and (how.inputs.form == "images" or np.asarray(inputs).dtype == np.uint8):
            task = _image_task(self.path or (inputs, targets), _within_memory(how, len(inputs)))
            task.label_type = label_type_of(np.ravel(targets)) if np.size(targets) == len(inputs) else "int"
            return task
        if self._is_matrix and how.inputs.form == "table":
            return self._as_table(how)
        return self._as_they_are(how)

    def _as_table(self, how: Loading) -> Task:
        target = _free_name(self.sets["train"][0])
        frames = {name: _frame(*pair, target) for name, pair in self.sets.items()}
        task = TableTask(frames.pop("train"), target, how.target_kind, how.plain_labels, **frames)
        if task.has_classes:
            labels = np.ravel(self.sets["train"][1])
            require_labelled(labels[pd.notna(labels)], "the dataset")
        return task

    def _as_they_are(self, how: Loading) -> Task:
        sets = self.sets
        targets = np.asarray(sets["train"][1])
        class_names = None
        if targets.dtype.kind in "OSU":
            names = np.unique(np.concatenate([np.ravel(labels) for _, labels in sets.values()]).astype(str))
            sets = {name: (x, names.searchsorted(np.asarray(y).astype(str))) for name, (x, y) in sets.items()}
            class_names = names.tolist()
        has_numbers = how.target_kind == "numbers" if how.target_kind else _is_regression(targets)
        return Task(
            sets["train"],
            validation=sets.get("validation"),
            test=sets.get("test"),
            loss_fn=nn.MSELoss() if has_numbers else None,
            class_names=class_names,
        )


@dataclass(frozen=True)
class _OwnTask(DataSource):
    """The user's `Task`, which is used as it is."""

    task: Task

    is_own_code = True

    def default_space(self, target: str | None, of_the_split: Iterable[str], kinds: Mapping[str, str]) -> str:
        return _FOR_IMAGES if len(self.task.input_shape) == 3 else _FOR_ROWS

    def _read(self, how: Loading) -> Task:
        return copy.copy(self.task)


def find_data(given: DataLike, data_dir: PathLike | None) -> DataSource:
    """Return the source that a built-in name, a path, `file.py:name` or an object stands for."""
    if isinstance(given, str) and dataset_name(given) in DATASETS:
        folder = Path(data_dir).expanduser().absolute() if data_dir else None
        return _BuiltIn(dataset_name(given), data_dir=folder)
    if not isinstance(given, str | os.PathLike):
        return _from_object(given)
    if names_code(given):
        return _from_code(str(given))
    path = Path(given).expanduser()
    if not (given and path.exists()):
        raise UserError(
            f"unknown dataset {str(given)!r}: choose from {', '.join(DATASETS)}, or give a folder, a table, an .npz or "
            "a file.py:name that exists"
        )
    name = str(path.absolute())
    if path.is_dir():
        return _Folder(name, path)
    if is_table(path) or path.suffix.lower() in _UNREAD_TABLES:
        return _Table(name, path)
    return _Arrays(name, read_npz(path), path)


def name_of_test(test_rows: Any) -> str | None:
    """Return what a spec calls a table's test rows."""
    if test_rows is None:
        return None
    if isinstance(test_rows, pd.DataFrame):
        return "task"
    if not isinstance(test_rows, str | os.PathLike):
        raise UserError(f"`test` takes a file or a data frame, not a {type(test_rows).__name__}")
    return str(Path(test_rows).expanduser().absolute())


def _from_code(name: str) -> DataSource:
    value = load_object(name, "task", _looks_like_task)
    if callable(value):
        with blamed(f"{name}, called with no arguments to give a task,"):
            value = value()
    return _from_object(value, name)


def _looks_like_task(value: Any, module: ModuleType) -> bool:
    return isinstance(value, Task) or (callable(value) and value is vars(module).get("task"))


def _from_object(value: Any, name: str | None = None) -> DataSource:
    if isinstance(value, pd.DataFrame):
        return _Table(name or "task", value)
    is_pair = isinstance(value, tuple | list) and len(value) == 2
    if is_pair and not isinstance(value[0], tuple | dict):
        return _Arrays(name or "arrays", {"train": (made_dense(value[0]), value[1])})
    try:
        task = value if isinstance(value, Task) else Task(value)
        task.has_classes  # noqa: B018  # it reads the first samples
    except UserError as error:
        raise UserError(f"unknown dataset of the type {type(value).__name__}: {error}") from error
    return _OwnTask(name or "task", task)


def _within_memory(how: Loading, count: int) -> Loading:
    """Lower the size at which so many photos are held, until they fit the memory that the space allows."""
    needs = how.inputs
    if not (needs.most_bytes and needs.longest_side and count):
        return how
    side = min(needs.longest_side, math.isqrt(needs.most_bytes // (3 * count)))
    return replace(how, inputs=replace(needs, longest_side=side))


def _image_task(source: Path | tuple[Any, Any], how: Loading) -> ImageTask:
    load = IMAGE_READERS[how.image_reader]
    return load(source, how.inputs.longest_side, how.validation, how.test)


def _is_regression(targets: np.ndarray) -> bool:
    return targets.dtype.kind == "f" and bool((targets[np.isfinite(targets)] % 1).any())


def _free_name(inputs: Any) -> str:
    """Return a name for the targets' column that no column of the inputs has."""
    taken = {name_key(name) for name in getattr(inputs, "columns", ())}
    names = itertools.chain(["target"], (f"target {number}" for number in itertools.count(2)))
    return next(name for name in names if name_key(name) not in taken)


def _frame(inputs: Any, targets: Any, target: str) -> pd.DataFrame:
    if not isinstance(inputs, pd.DataFrame):
        inputs = pd.DataFrame(np.asarray(inputs)).add_prefix("x")
    cells = targets.array if isinstance(targets, pd.Series) else np.ravel(targets)  # a series keeps its type
    return inputs.reset_index(drop=True).assign(**{target: cells})
