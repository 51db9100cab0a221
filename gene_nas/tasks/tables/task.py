"""Predicting one column of a table from the others."""

import copy
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.spec import Recipe
from gene_nas.tasks.interface import Interface
from gene_nas.tasks.sources import Pair, open_source
from gene_nas.tasks.splits import Relations, Split
from gene_nas.tasks.tables.cells import find_columns, name_key
from gene_nas.tasks.tables.features import TableFeatures
from gene_nas.tasks.tables.finding import SplitFinder
from gene_nas.tasks.tables.giveaways import gives_away_by_gaps, gives_away_by_values
from gene_nas.tasks.tables.preparation import GROUPS, TIMES, Preparation, read_target
from gene_nas.tasks.tables.relations import group_numbers, has_group, has_new_group, read_times, row_copies
from gene_nas.tasks.task import Task

_ROWS_FOR_GIVEAWAYS = 5_000
_MOST_GIVEAWAYS = 3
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

    def __init__(
        self, frame: pd.DataFrame, target: str, kind: Literal["classes", "numbers"] | None, **sets: pd.DataFrame | None
    ) -> None:
        self._target = read_target(frame, target, kind)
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
            target = read_target(data, target.name, "classes" if target.class_names else "numbers", target.class_names)
        return _Rows(data.iloc[target.rows], target.values, Relations(np.arange(len(target.rows))))

    def find_split(self, given: Split, left_open: Collection[str]) -> Split:
        given = self.spelled(given)
        rows = self.train
        if given.join_copies:
            rows = rows.part(self._copies([rows]) == np.arange(len(rows)))
        inputs = rows.frame.drop(columns=find_columns(rows.frame, [self._target.name]))
        finder = SplitFinder(inputs, rows.labels, self.has_classes)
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

    def split(self, holdout: float, validation: float = 0.0, fitted: Self | None = None) -> Self:
        """A row of an unknown group may be of any, so it is on neither side of a split by groups."""
        task = copy.copy(self)
        if self.rule.group and (holdout or validation):
            is_known = has_group(_column(self.train.frame, self.rule.group))
            task._keep("train", "given", is_known, f"have no value of {self.rule.group!r}, so may be of any group")
        return Task.split(task, holdout, validation, fitted)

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
        """Whole groups are held out. A category that only they have counts as a gap, as an unknown one does in use."""
        if self.rule.new_groups is None:
            return None
        rule = Split(join_copies=self.rule.join_copies, group=self.rule.new_groups)
        task = self.with_split(rule)
        few = min(_FEWEST_NEW_GROUPS / (task.train.relations.units().max() + 1), _MOST_OF_NEW_GROUPS)
        task = task.split(max(holdout, few), fitted=fitted)
        known = task.rows(task.train)
        new, targets = (each.numpy() for each in task.test.read(slice(None)))
        for column in np.flatnonzero(task.preparation.categorical):
            new[~np.isin(new[:, column], known[:, column]), column] = np.nan
        task.test = replace(open_source((new, targets)), groups=task.test.groups)
        return task

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.preparation.width,)

    @property
    def class_names(self) -> list[str] | None:
        return list(self._target.class_names) if self._target.class_names else None

    def _refit(self, fitted: Self | None) -> None:
        rows = self.train
        self.preparation: Preparation = fitted.preparation if fitted else self._fitted_preparation(rows)
        if not self.has_classes:
            self._scale = fitted._scale if fitted else (float(rows.labels.mean()), float(rows.labels.std()) or 1.0)
        self._screened = np.random.RandomState(0).permutation(len(rows))[:_ROWS_FOR_GIVEAWAYS]
        self._units = rows.relations.part(self._screened).units()
        self._features: dict[torch.device, TableFeatures] = {}
        self.categorical = list(self.preparation.categorical)
        self.train, self.validation, self.test = (self._encoded(each) for each in (rows, self.validation, self.test))

    def _fitted_preparation(self, rows: _Rows) -> Preparation:
        """The group's column is no input, since its values in use will be new, and the time's may be none."""
        reasons = {}
        if self.rule.group:
            reasons[self.rule.group] = GROUPS
        if self.rule.time and not self.rule.time_as_input:
            reasons[self.rule.time] = TIMES
        frame = rows.frame.drop(columns=find_columns(rows.frame, list(reasons)))
        preparation = Preparation.fit(frame, self._target.name, rows.labels, not self.has_classes)
        return replace(preparation, left_out=(*preparation.left_out, *reasons.items()))

    def _encoded(self, rows: _Rows | None) -> Any:
        if rows is None:
            return None
        mean, deviation = self._scale
        targets = rows.labels if self.has_classes else ((rows.labels - mean) / deviation)[:, None].astype(np.float32)
        source = open_source((self.preparation.encode(rows.frame), targets))
        return replace(source, groups=rows.relations.clusters())

    def notices(self) -> list[str]:
        return [*self._giveaways()[:_MOST_GIVEAWAYS], *self._target.notices, *super().notices()]

    def _giveaways(self) -> list[str]:
        """Return a sentence for each input that alone tells the target of the training rows."""
        matrix, targets = (each.numpy() for each in self.train.read(self._screened))
        targets = targets.ravel()
        sentences = []
        for name, values in zip(self.preparation.columns, matrix.T, strict=True):
            if gives_away_by_gaps(values, targets):
                how = ", by which of its cells are empty"
            elif name != self.rule.time and gives_away_by_values(values, targets, self.has_classes, self._units):
                how = ""
            else:
                continue
            sentences.append(
                f"The column {name!r} alone gives the target away{how}. If it is not known yet when you predict, "
                "delete it: the figures are then too good."
            )
        return sentences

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
        if any(reason == "free text" for _, reason in self.preparation.left_out):
            lines.append("To learn from the text in place of the other columns, give --space pretrained")
        return lines


def _column(frame: pd.DataFrame, name: str | None) -> pd.Series | None:
    """Return the column of that name, if there is a name and the table has it."""
    if name is None or name_key(name) not in map(name_key, frame.columns):
        return None
    return frame[find_columns(frame, [name])[0]]
