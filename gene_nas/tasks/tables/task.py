"""Predicting one column of a table from the others."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.spec import Recipe
from gene_nas.tasks.batches import Batches, SourceBatches
from gene_nas.tasks.interface import Interface
from gene_nas.tasks.sources import Pair, open_source
from gene_nas.tasks.splits import Relations, Split
from gene_nas.tasks.tables.cells import find_columns, name_key
from gene_nas.tasks.tables.columns import Category, Number, Text
from gene_nas.tasks.tables.features import TableFeatures
from gene_nas.tasks.tables.finding import SplitFinder
from gene_nas.tasks.tables.giveaways import gives_away_by_gaps, gives_away_by_values
from gene_nas.tasks.tables.kinds import Kinds, spelled_kinds
from gene_nas.tasks.tables.preparation import Preparation
from gene_nas.tasks.tables.relations import group_numbers, has_group, has_new_group, read_times, row_copies
from gene_nas.tasks.tables.screening import holds_words
from gene_nas.tasks.tables.statistics import Targets
from gene_nas.tasks.tables.target import read_target
from gene_nas.tasks.task import Task
from search_spaces import TaskShape

_ROWS_FOR_GIVEAWAYS = 5_000
_MOST_GIVEAWAYS = 3
_MOST_CELLS_AT_ONCE = 5_000_000
_MOST_CLASSES_FOR_TREES = 50  # each needs a tree in every round
_FEWEST_NEW_GROUPS, _MOST_OF_NEW_GROUPS = 3, 0.4  # for a second figure, and their share of all


@dataclass(frozen=True, eq=False)
class _Rows:
    """Rows as they were read, with their targets."""

    frame: pd.DataFrame
    labels: np.ndarray
    relations: Relations

    def __len__(self) -> int:
        return len(self.labels)

    def part(self, positions: np.ndarray | slice) -> "_Rows":
        return _Rows(self.frame.iloc[positions], self.labels[positions], self.relations.part(positions))


class TableTask(Task):
    """A task on data frames. `split` fits the preparation to the training rows, and only then can it be trained on.

    The network gets standardised features, and a regression's target is standardised too.
    """

    noun = "row"
    has_columns = True
    ensemble = 4
    refits = True
    cross_validated_up_to = 1000

    _kinds = Kinds()

    def __init__(
        self,
        frame: pd.DataFrame,
        target: str,
        kind: Literal["classes", "numbers"] | None,
        plain_labels: bool = False,
        **sets: pd.DataFrame | None,
    ) -> None:
        self._target = read_target(frame, target, kind, is_plain=plain_labels)
        self._frame, self._unlabelled = frame, len(frame) - len(self._target.rows)
        classes = self._target.class_names
        loss_fn = None if classes else nn.MSELoss()
        super().__init__(frame, loss_fn=loss_fn, outputs=len(classes) if classes else 1, **sets)
        del self._frame
        self.has_classes, self.outputs = bool(classes), len(classes) if classes else 1
        self.label_type = self._target.label_type
        self._scale = 0.0, 1.0

    def _open(self, data: pd.DataFrame) -> _Rows:
        target = self._target
        if data is not self._frame:
            kind: Literal["classes", "numbers"] = "classes" if target.class_names else "numbers"
            target = read_target(data, target.name, kind, target.class_names, spelling=target.spelling)
        return _Rows(data.iloc[target.rows], target.values, Relations(np.arange(len(target.rows))))

    def with_columns(self, kinds: Mapping[str, str], are_plain: bool = False) -> Self:
        given = spelled_kinds(self.train.frame, kinds)
        if self._target.name in given:
            raise UserError(
                f"`column` names the target, {self._target.name!r}: a `metric` such as rmse or accuracy sets its kind"
            )
        task = copy.copy(self)
        task._kinds = Kinds(given=given, is_plain=are_plain)
        return task

    @property
    def column_kinds(self) -> dict[str, str]:
        return dict(self._kinds.given)

    def _inputs(self, rows: _Rows) -> pd.DataFrame:
        return rows.frame.drop(columns=find_columns(rows.frame, [self._target.name]))

    def find_split(self, given: Split, left_open: Collection[str]) -> Split:
        given = self.spelled(given)
        rows = self.train
        if given.join_copies:
            rows = rows.part(self._copies([rows]) == np.arange(len(rows)))
        finder = SplitFinder(self._inputs(rows), rows.labels, self.has_classes, self._kinds.given)
        found = finder.complete(given, left_open)
        if "time" in left_open and self.test and self._is_later(found).mean() < 0.5:  # the user asks about no future
            return finder.complete(given, set(left_open) - {"time"})
        return found

    def spelled(self, rule: Split) -> Split:
        names: dict[str, Any] = {}
        for role in ("group", "time", "new_groups"):
            if name := getattr(rule, role):
                names[role] = str(find_columns(self.train.frame, [name])[0])
            if names.get(role) == self._target.name:
                raise UserError(f"`{role}` names the target, {name!r}: give another column")
        if names.get("new_groups") == names.get("time"):  # later rows have new values of it, so one figure says all
            names["new_groups"] = None
        return replace(rule, **names)

    def with_split(self, rule: Split) -> Self:
        task = super().with_split(rule)
        task.train = task._related(task.train)
        task.validation = task.validation and task._related(task.validation)
        task.test = task.test and task._related(task.test)
        relations = task.train.relations
        if rule.group and len(np.unique(relations.units()[has_group(_column(task.train.frame, rule.group))])) < 2:
            raise UserError(f"`group` needs several groups, and {rule.group!r} has one value at most")
        if rule.time and relations.times.min() == relations.times.max():
            raise UserError(f"`time` needs earlier and later rows, and {rule.time!r} is the same in all")
        if task.test:
            task._keep("test", "test", task._is_of_new_group(), f"have no new value of {task.rule.group!r}")
        if task.test:
            task._keep("test", "test", task._is_later(task.rule), f"are no later by {task.rule.time!r} than training's")
        return task

    def _is_of_new_group(self) -> np.ndarray:
        """Mark the test rows of groups that training lacks, or all if they do not name their groups."""
        cells = _column(self.test.frame, self.rule.group)
        if cells is None:
            return np.ones(len(self.test), bool)
        return has_new_group(cells, _column(self.train.frame, self.rule.group))

    def _is_later(self, rule: Split) -> np.ndarray:
        """Mark the test rows after the last training row or the last group's start, or all if they have no time."""
        cells = _column(self.test.frame, rule.time)
        if cells is None:
            return np.ones(len(self.test), bool)
        times = pd.Series(read_times(_column(self.train.frame, rule.time)))
        if rule.group:
            times = times.groupby(group_numbers(_column(self.train.frame, rule.group))).min()
        return read_times(cells) > times.max()

    def split(self, holdout: float, validation: float = 0.0, fitted: Self | None = None, fold: int = 0) -> Self:
        """A row of an unknown group may be of any, so it is on neither side of a split by groups."""
        task = copy.copy(self)
        if self.rule.group and (holdout or validation):
            is_known = has_group(_column(self.train.frame, self.rule.group))
            task._keep("train", "given", is_known, f"have no value of {self.rule.group!r}, so may be of any group")
        task._kinds = self._settled_kinds(fitted)
        return Task.split(task, holdout, validation, fitted, fold)

    def _settled_kinds(self, fitted: Self | None) -> Kinds:
        """A code such as 136A may lie among the rows that are set aside alone, so all rows tell which have words."""
        if fitted and fitted._kinds.given == self._kinds.given:
            return fitted._kinds
        worded = frozenset(str(label) for label, cells in self._inputs(self.train).items() if holds_words(cells))
        untrended = None if self.rule.time_as_input else self.rule.time
        return replace(self._kinds, worded=worded, group=self.rule.group, untrended=untrended)

    def _related(self, rows: _Rows) -> _Rows:
        """Return the rows with their relations under the rule. A table of test rows need not have its columns."""
        relations = Relations(self._copies([rows]) if self.rule.join_copies else np.arange(len(rows)))
        if (cells := _column(rows.frame, self.rule.group)) is not None:
            relations = replace(relations, groups=group_numbers(cells))
        if (cells := _column(rows.frame, self.rule.time)) is not None:
            relations = replace(relations, times=read_times(cells))
        return replace(rows, relations=relations)

    def _copies(self, sets: list[_Rows]) -> np.ndarray:
        labels = np.concatenate([each.labels for each in sets])
        return row_copies([each.frame for each in sets], self._target.name, labels)

    def _relations(self, samples: _Rows) -> Relations:
        return samples.relations

    def clusters(self, samples: Any) -> np.ndarray | None:
        return samples.groups

    def on_new_groups(self, holdout: float, fitted: Self) -> Self | None:
        """Whole groups are held out. A category that only they have is unknown, as it would be in use."""
        if self.rule.new_groups is None:
            return None
        rule = Split(join_copies=self.rule.join_copies, group=self.rule.new_groups)
        task = self.with_split(rule)
        few = min(_FEWEST_NEW_GROUPS / (task.train.relations.units().max() + 1), _MOST_OF_NEW_GROUPS)
        task = task.split(max(holdout, few), fitted=fitted)
        known = task.rows(task.train)
        new, targets = (each.numpy() for each in task.test.read(slice(None)))
        entries = task.preparation.entries()
        for column in task.preparation.of_kind(Category):
            place = entries[column.name].start
            new[~np.isin(new[:, place], known[:, place]) & ~np.isnan(new[:, place]), place] = column.unknown
        task.test = replace(open_source((new, targets)), groups=task.test.groups)
        return task

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.preparation.width,)

    @property
    def suits_trees(self) -> bool:
        return self.outputs <= _MOST_CLASSES_FOR_TREES

    def shape(self, recipe: Recipe) -> TaskShape:
        """A plain preparation's networks were built without knowing which inputs are continuous."""
        continuous = None if self._kinds.is_plain else self.preparation.continuous
        return super().shape(recipe)._replace(continuous=continuous)

    @property
    def class_names(self) -> list[str] | None:
        return list(self._target.class_names) if self._target.class_names else None

    def _refit(self, fitted: Self | None) -> None:
        rows = self.train
        # A model that reads the column of its groups, as that of the second figure does, learns from each row's group.
        relations = rows.relations if self._kinds.group else replace(rows.relations, groups=None)
        targets = Targets(rows.labels, self.has_classes, relations)
        if fitted and fitted._kinds == self._kinds:
            self.preparation: Preparation = fitted.preparation.refitted(rows.frame, targets)
        else:
            self.preparation = Preparation.fit(self._inputs(rows), targets, self._kinds)
        if not self.has_classes:
            self._scale = fitted._scale if fitted else (float(rows.labels.mean()), float(rows.labels.std()) or 1.0)
        self._screened = np.random.RandomState(0).permutation(len(rows))[:_ROWS_FOR_GIVEAWAYS]
        self._units = rows.relations.part(self._screened).units()
        self._features: dict[torch.device, TableFeatures] = {}
        self.categorical = list(self.preparation.categorical)
        test = self.test
        self.train = self._encoded(rows, targets)
        self.validation = self._encoded(self.validation)
        self.test = self._encoded(test)
        self._on_cells = self._notices_on_cells(rows, test)

    def _notices_on_cells(self, train: _Rows, test: _Rows | None) -> list[str]:
        """Name the training cells that are not read as typed, and what is new in a test set that the user gave."""
        sentences = []
        for column in self.preparation.of_kind(Number):
            cells = train.frame[find_columns(train.frame, [column.name])[0]]
            sentences += [f"Training rows: {each}." for each in column.on_spelling(cells)]
        if test and "test" not in self._set_aside:
            sentences += [f"Test rows: {each}." for each in self.preparation.notices(test.frame, self.rows(self.test))]
        return sentences

    def _encoded(self, rows: _Rows | None, of_training: Targets | None = None) -> Any:
        if rows is None:
            return None
        mean, deviation = self._scale
        targets = rows.labels if self.has_classes else ((rows.labels - mean) / deviation)[:, None].astype(np.float32)
        source = open_source((self.preparation.encode(rows.frame, of_training), targets))
        return replace(source, groups=rows.relations.clusters())

    def notices(self) -> list[str]:
        return [*self._giveaways()[:_MOST_GIVEAWAYS], *self._target.notices, *self._on_cells, *super().notices()]

    def _giveaways(self) -> list[str]:
        """Return a sentence for each input that alone tells the target of the training rows."""
        matrix, targets = (each.numpy() for each in self.train.read(self._screened))
        targets = targets.ravel()
        sentences = []
        for name, entries in self.preparation.entries().items():
            values = matrix[:, entries.start]
            if gives_away_by_gaps(values, targets):
                how = ", by which of its cells are empty"
            elif name != self.rule.time and gives_away_by_values(values, targets, self.has_classes, self._units):
                how = ""
            else:
                continue
            sentences.append(
                f"The column {name!r} alone gives the target away{how}. If it is not known yet when you predict, "
                "the figures are too good: delete it, or ignore it with --column."
            )
        return sentences

    def batches(self, recipe: Recipe, seed: int, like: Tensor) -> Batches:
        """A small table's inputs are computed once, since that costs a batch nearly what a small network does."""
        if len(self.train) * self.preparation.width > _MOST_CELLS_AT_ONCE or not like.is_cpu:
            return super().batches(recipe, seed, like)
        placed = open_source(self._place(like, self.train.read(slice(None))))
        return SourceBatches(placed, recipe.batch_size, seed, tuple)

    def _place(self, like: Tensor, pair: Pair) -> Pair:
        if like.device not in self._features:
            self._features[like.device] = TableFeatures(self.preparation).to(like.device)
        return super()._place(like, (self._features[like.device](pair[0].to(like.device)), pair[1]))

    def own_targets(self, samples: Any) -> np.ndarray | None:
        targets = super().own_targets(samples)
        return targets if self.has_classes or targets is None else targets * self._scale[1] + self._scale[0]

    def rows(self, samples: Any) -> np.ndarray:
        return samples.read(slice(None))[0].numpy()

    def shipped_example(self, like: Tensor) -> torch.Tensor:
        return self.train.read(slice(4))[0].to(like.device)

    def interface(self, recipe: Recipe) -> Interface:
        interface = super().interface(recipe)
        return replace(interface, table=self.preparation, target=self._target.name, target_scale=self._scale)

    def describe(self) -> list[str]:
        unlabelled = (
            [f"Left out for having no {self._target.name}: {self._unlabelled:,} rows"] if self._unlabelled else []
        )
        kind = "classes" if self.has_classes else "a number"
        lines = [f"Target: {self._target.name}, taken as {kind}", *unlabelled, *self.preparation.describe()]
        if self.preparation.of_kind(Text):
            lines.append("To read the text with a pretrained network, and no other column, give --space pretrained")
        lines.append("To take a column as another kind, give --column NAME=number|category|date|text|ignore")
        return lines


def _column(frame: pd.DataFrame, name: str | None) -> pd.Series | None:
    """Return the column of that name, if there is a name and the table has it."""
    if name is None or name_key(name) not in map(name_key, frame.columns):
        return None
    return frame[find_columns(frame, [name])[0]]
