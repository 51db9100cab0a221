"""Finding out how a table must be split: boosted trees show whether a random split would flatter the result.

A flattery is the squared error that a random split hides, as a share of the error that it shows.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from gene_nas.errors import UserError
from gene_nas.tasks.splits import Relations, Split
from gene_nas.tasks.tables.kinds import Kinds
from gene_nas.tasks.tables.preparation import Preparation
from gene_nas.tasks.tables.relations import group_numbers, has_group, quantities, read_times
from gene_nas.tasks.tables.statistics import Targets
from gene_nas.tasks.tables.suspects import Recurrence, looks_like_dates, may_be_time, recurrence

_FEWEST_ROWS = 50
_SCREENED_ROWS, _SCREENED_CELLS = 20_000, 400_000
_TREE_ROWS, _TREE_COLUMNS = 3_000, 40
_ROWS_OF_A_GROUP = 20  # that a sample keeps, at least
_MOST_TRIED = 2  # columns of each kind, but for dates
_MOST_DATES = 10
_MANY_GROUPS = 15  # fewer may be all that there are, as weekdays are
_FEW_GROUPS_FLATTERY = 0.5
_MOST_CATEGORIES = 30
_REVEALED = 0.25  # of the error that a new group's rows share is left in a random split, at most
_WITNESSES = 10  # inputs that are asked whether a column numbers groups
_ALIKE = 0.5  # of an input's variance is left within groups, at most
_CLASS_BITS = 2
_LATEST = 0.2
_CUTS = (0.2, 0.4)  # the latest shares on which time is tried as an input
_FLATTERY = 0.1  # which is 5% of an RMSE
_STANDARD_ERRORS = 3.0
_NO_ERROR = 1e-12


@dataclass(frozen=True, eq=False)
class _Trees:
    """Small boosted trees, which are fitted to some rows of a matrix and judged on others."""

    matrix: np.ndarray
    categorical: tuple[bool, ...]
    targets: np.ndarray

    def residuals(self, fitted: np.ndarray, judged: np.ndarray) -> np.ndarray:
        from sklearn.ensemble import HistGradientBoostingRegressor  # which takes a second to load

        matrix = self.matrix.copy()
        matrix[:, np.isnan(matrix[fitted]).all(0)] = 0
        trees = HistGradientBoostingRegressor(
            learning_rate=0.2,
            max_iter=20,
            max_leaf_nodes=int(np.clip(len(fitted) // 50, 4, 31)),
            min_samples_leaf=int(np.clip(len(fitted) // 8, 3, 20)),
            categorical_features=np.array(self.categorical),
            random_state=0,
        )
        with threadpool_limits(1):
            columns = [trees.fit(matrix[fitted], each[fitted]).predict(matrix[judged]) for each in self.targets.T]
        return self.targets[judged] - np.stack(columns, axis=1)

    def residuals_of_halves(self, groups: np.ndarray) -> np.ndarray:
        """Part the groups in two, and return each row's residuals under trees that were fitted to the other half."""
        in_first = Relations(groups, groups).held_out(np.zeros(len(groups)), 0.5)
        residuals = np.zeros_like(self.targets)
        for half in (in_first, ~in_first):
            residuals[half] = self.residuals(np.flatnonzero(~half), np.flatnonzero(half))
        return residuals


class SplitFinder:
    """Answers for one table which of its columns a split must respect.

    Args:
        inputs: The rows without their target's column. No two are copies.
        labels: Their class numbers, or their numbers.
        are_classes: Which of the two.
        kinds: The user's kinds of columns. An ignored one is no input, and any other is not taken away as the group.
    """

    def __init__(self, inputs: pd.DataFrame, labels: np.ndarray, are_classes: bool, kinds: Mapping[str, str]) -> None:
        self._ignored = {name for name, kind in kinds.items() if kind == "ignore"}
        self._kept = kinds.keys() - self._ignored
        self._inputs = inputs
        self._labels = labels
        self._are_classes = are_classes
        self._targets = _class_bits(labels) if are_classes else _tamed(labels)
        self._columns = {str(label): cells for label, cells in inputs.items()}
        size = int(np.clip(_SCREENED_CELLS // max(inputs.shape[1], 1), _TREE_ROWS, _SCREENED_ROWS))
        self._screened = _sample(np.arange(len(inputs)), size)

    def complete(self, split: Split, left_open: Collection[str]) -> Split:
        """Return the split with those of its fields found out that are left open.

        A column that fixes the target is the group, and a date by which a random split flatters is the time. Failing
        both, a column by which it flatters gets a second figure. A mere category that fixes the target always does.
        """
        recurring = []
        if len(self._inputs) >= _FEWEST_ROWS and self._targets[self._screened].var(0).any():
            if "group" in left_open:
                recurring = self._recurring(but=split.time)
                fixing = _fixing([each for each in recurring if each.name not in self._kept])
                if fixing and "new_groups" in left_open and self._is_mere_category(fixing):
                    split = replace(split, new_groups=fixing.name)
                elif fixing:
                    split = replace(split, group=fixing.name)
            if "time" in left_open:
                split = replace(split, time=self._time(split.group))
        if split.time and "time_as_input" in left_open:
            return replace(split, time_as_input=self._helps_later(split.time, split.group))
        if split.group or split.time or split.new_groups or "new_groups" not in left_open:
            return split
        return replace(split, new_groups=self._new_groups(recurring))

    def _is_mere_category(self, column: Recurrence) -> bool:
        """Say whether it has a few large values, as a firm's branches do, and nothing could be learned without it."""
        if column.values > min(_MOST_CATEGORIES, len(self._screened) / _ROWS_OF_A_GROUP):
            return False
        rows, _ = self._grouped_sample(column.name)
        trees = self._trees(rows, without=(column.name,))
        if trees is None:
            return True
        residuals = trees.residuals_of_halves(np.arange(len(rows)))
        return bool(np.square(residuals).mean() > (1 - _FLATTERY) * trees.targets.var(0).mean())

    def _helps_later(self, time: str, group: str | None) -> bool:
        """Return whether trees predict later rows better with their time among the inputs, at several cuts.

        Every time in use lies beyond those of training. That serves a lasting trend, and misleads after a season.
        """
        if len(self._inputs) < _FEWEST_ROWS:
            return True
        rows = _sample(np.arange(len(self._inputs)), _TREE_ROWS)
        with_time = self._trees(rows, first=time, without=(group,))
        without_time = self._trees(rows, without=(group, time))
        if with_time is None or without_time is None:
            return True
        relations = Relations(np.arange(len(rows)), times=read_times(self._columns[time].iloc[rows]))
        gain = 0.0
        for share in _CUTS:
            is_late = relations.held_out(np.zeros(len(rows)), share)
            if is_late.any():
                cut = np.flatnonzero(~is_late), np.flatnonzero(is_late)
                gain += np.square(without_time.residuals(*cut)).mean() - np.square(with_time.residuals(*cut)).mean()
        return bool(gain > 0)

    def _recurring(self, but: str | None) -> list[Recurrence]:
        if len(self._columns) < 2:  # a group's column is no input, and one must be left
            return []
        targets = self._targets[self._screened]
        sampled = len(self._screened) / len(self._inputs)
        names = (name for name in self._columns if name != but)
        found = (recurrence(self._columns[name].iloc[self._screened], targets, sampled) for name in names)
        return [each for each in found if each and self._may_name_groups(each)]

    def _may_name_groups(self, column: Recurrence) -> bool:
        """The target follows an age smoothly, but also the numbers of patients who are listed sick ones first.

        Other inputs tell the two apart, since they jump from one patient to the next.
        """
        if not column.is_smooth:
            return True
        if not column.fixes_target:
            return False
        cells = self._columns[column.name].iloc[self._screened]
        for name in [name for name in self._columns if name != column.name][:_WITNESSES]:
            witness = quantities(self._columns[name].iloc[self._screened])
            if witness is None or witness.min() == witness.max():
                continue
            ranks = np.sort(witness).searchsorted(witness)
            shown = recurrence(cells, ranks[:, None].astype(float), sampled=0.0)
            if shown and not shown.is_smooth and shown.within < _ALIKE:
                return True
        return False

    def _time(self, group: str | None) -> str | None:
        """Return the time by which a random split flatters most. A date comes before a number, such as its weekday."""
        screened = {name: cells.iloc[self._screened] for name, cells in self._columns.items() if name != group}
        times = [name for name, cells in screened.items() if may_be_time(cells)]
        dates = [name for name in times if looks_like_dates(screened[name])]
        numbers = [name for name in times if name not in dates]
        for tried in (dates[:_MOST_DATES], numbers[:_MOST_TRIED]):
            if found := _most_flattered({name: self._flattery_in_time(name, group) for name in tried}):
                return found
        return None

    def _new_groups(self, recurring: list[Recurrence]) -> str | None:
        """Return the column by which a random split flatters most. A label comes before a quantity that follows it."""
        telling = sorted(recurring, key=lambda each: each.within)
        many = [each for each in telling if each.values >= _MANY_GROUPS]
        for is_label in (True, False):
            tried = [each for each in many if each.is_label == is_label][:_MOST_TRIED]
            if found := _most_flattered({each.name: self._flattery_in_groups(each) for each in tried}):
                return found
        few = [each.name for each in telling if each.values < _MANY_GROUPS][:_MOST_TRIED]
        return _most_flattered({name: self._flattery_in_few_groups(name) for name in few})

    def _grouped_sample(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of a sample of the rows whose group is known, and their groups."""
        known = np.flatnonzero(has_group(self._columns[name]))
        groups = group_numbers(self._columns[name].iloc[known])
        sample = _sample_of_groups(groups)
        return known[sample], groups[sample]

    def _flattery_in_few_groups(self, name: str) -> float:
        """The other inputs tell which subject a row is of, so trees know it unasked. They do not tell a weekday."""
        rows, groups = self._grouped_sample(name)
        trees = self._trees(rows, without=(name,))
        if trees is None:
            return 0.0
        on_new = trees.residuals_of_halves(groups)
        at_random = trees.residuals_of_halves(np.arange(len(rows)))
        groups = pd.factorize(groups)[0]
        if _shared_error(at_random, groups) >= _REVEALED * _shared_error(on_new, groups):
            return 0.0
        flattery = np.square(on_new).mean() / max(np.square(at_random).mean(), _NO_ERROR) - 1
        return float(flattery) if flattery > _FEW_GROUPS_FLATTERY else 0.0

    def _flattery_in_groups(self, column: Recurrence) -> float:
        """Trees err alike on the rows of a new group. A model that knew the group would be rid of that error."""
        rows, groups = self._grouped_sample(column.name)
        trees = self._trees(rows, without=(column.name,)) if column.is_label else self._trees(rows, first=column.name)
        if trees is None:
            return 0.0
        return _shared_error(trees.residuals_of_halves(groups), pd.factorize(groups)[0])

    def _flattery_in_time(self, name: str, group: str | None) -> float:
        """Later rows may be harder for want of their neighbours, or harder in any case. Both flatter the figure."""
        groups = group_numbers(self._columns[group]) if group else np.arange(len(self._inputs))
        rows = _sample_of_groups(groups)
        trees = self._trees(rows, first=name, without=(group,))
        relations = Relations(groups[rows], times=read_times(self._columns[name].iloc[rows]))
        is_late = relations.held_out(np.zeros(len(rows)), _LATEST)
        if trees is None or not is_late.any():
            return 0.0
        at_random = np.square(trees.residuals_of_halves(groups[rows])).sum(1)
        earlier = _sample(np.flatnonzero(~is_late), len(rows) // 2)  # as many as a half has
        later = np.square(trees.residuals(earlier, np.flatnonzero(is_late))).sum(1)
        references = at_random[is_late], at_random.mean()
        excess = max(_clear_mean(later - reference, groups[rows][is_late]) for reference in references)
        return excess / max(float(at_random.mean()), _NO_ERROR)

    def _trees(self, rows: np.ndarray, first: str | None = None, without: tuple[str | None, ...] = ()) -> _Trees | None:
        """Return trees for these rows, with `first` among their inputs, or None if no input is of use."""
        others = [name for name in self._columns if name not in (first, *without, *self._ignored)]
        names = [others[place] for place in _sample(np.arange(len(others)), _TREE_COLUMNS)]
        frame = self._inputs.iloc[rows].rename(columns=str)[[first, *names] if first else names]
        try:
            preparation = Preparation.fit(frame, Targets(self._labels[rows], self._are_classes), Kinds(is_plain=True))
        except UserError:  # no column is left
            return None
        return _Trees(preparation.encode(frame), preparation.categorical, self._targets[rows])


def _fixing(recurring: list[Recurrence]) -> Recurrence | None:
    """Return the column that fixes the target. Of several, a label comes first, and then the one of larger groups."""
    fixing = [each for each in recurring if each.fixes_target]
    if not fixing:
        return None
    return min(fixing, key=lambda each: (not each.is_label, each.values))


def _class_bits(labels: np.ndarray) -> np.ndarray:
    """Return classes as one or two columns of 0 and 1, which tell the four commonest apart. Trees for all cost more."""
    ranks = (-np.bincount(labels)).argsort(kind="stable").argsort()[labels]
    bits = min(_CLASS_BITS, max(1, int(ranks.max()).bit_length()))
    return (ranks[:, None] >> np.arange(bits) & 1).astype(float)


def _tamed(numbers: np.ndarray) -> np.ndarray:
    """Return numbers as a standardised column in which a few outliers cannot decide."""
    clipped = numbers.clip(*np.quantile(numbers, [0.005, 0.995]))
    return ((clipped - clipped.mean()) / (clipped.std() or 1))[:, None]


def _sample(positions: np.ndarray, size: int) -> np.ndarray:
    """Return a fixed random choice of at most `size` positions, in their order."""
    return np.sort(np.random.RandomState(0).permutation(positions)[:size])


def _sample_of_groups(groups: np.ndarray) -> np.ndarray:
    """Return the positions of a sample in which rows still have others of their group beside them."""
    if len(groups) <= _TREE_ROWS:
        return np.arange(len(groups))
    random = np.random.RandomState(0)
    sizes = np.bincount(groups)
    most = max(_ROWS_OF_A_GROUP, _TREE_ROWS // np.count_nonzero(sizes))
    kept = np.flatnonzero(random.random_sample(len(groups)) * sizes[groups] < most)
    turns = random.permutation(len(sizes))[groups[kept]]
    return np.sort(kept[turns.argsort(kind="stable")[:_TREE_ROWS]])


def _shared_error(residuals: np.ndarray, groups: np.ndarray) -> float:
    """Return the flattery that follows from an analysis of variance by group, or 0 if chance can explain it."""
    sizes = np.bincount(groups)
    repeats = len(groups) - len(sizes)
    if repeats == 0:
        return 0.0
    means = np.stack([np.bincount(groups, column) / sizes for column in residuals.T], axis=1)
    within = max(np.square(residuals - means[groups]).sum() / repeats, _NO_ERROR)
    between = np.square(means[groups] - residuals.mean(0)).sum() / (len(sizes) - 1)
    if np.log(max(between, _NO_ERROR) / within) < _STANDARD_ERRORS * np.sqrt(2 / (len(sizes) - 1) + 2 / repeats):
        return 0.0
    shared = (between - within) / sizes.mean()
    learned = shared * (1 - within / between)  # a group's few rows tell only a part of it
    return float(learned / (within + shared - learned))


def _clear_mean(differences: np.ndarray, groups: np.ndarray) -> float:
    """Return the mean of the differences, or 0 if chance can explain that it is above 0."""
    mean = differences.mean()
    standard_error = np.linalg.norm(np.bincount(groups, differences - mean)) / len(differences)
    return float(mean) if mean > _STANDARD_ERRORS * standard_error else 0.0


def _most_flattered(flatteries: dict[str, float]) -> str | None:
    clear = [name for name, flattery in flatteries.items() if flattery > _FLATTERY]
    return max(clear, key=flatteries.__getitem__, default=None)
