"""Predicting one column of a table from the text in others."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gene_nas.errors import UserError, needs_extra
from gene_nas.spec import Recipe
from gene_nas.tasks.interface import Interface, TextFormat
from gene_nas.tasks.sources import Pair
from gene_nas.tasks.splits import Split
from gene_nas.tasks.tables.cells import as_text, find_columns, listing, name_key
from gene_nas.tasks.tables.columns import Date, Ignored
from gene_nas.tasks.tables.dates import holds_dates, shortened_dates
from gene_nas.tasks.tables.kinds import UNREADABLE, Kinds, spelled_kinds
from gene_nas.tasks.tables.numbers import find_unit, holds_numbers
from gene_nas.tasks.tables.screening import why_not_categories
from gene_nas.tasks.tables.statistics import Targets
from gene_nas.tasks.tables.target import read_target
from gene_nas.tasks.tables.task import TableTask
from gene_nas.tasks.task import Task
from search_spaces import InputPreparation, TaskShape

_INSPECTED_ROWS = 5000
_MOST_WORDY_CATEGORIES = 50
_FEWEST_SPACES = 3
_EXAMPLES = 4
_LENGTH_NOISE = 0.1  # of the samples, by which one may stray from its place in the order of lengths


def holds_only_text(frame: pd.DataFrame, target: str, of_the_split: Iterable[str], kinds: Mapping[str, str]) -> bool:
    """Return whether a table has free text, and beside it nothing to learn from but dates and the split's columns."""
    rows = frame.sample(min(len(frame), _INSPECTED_ROWS), random_state=0)
    kinds = spelled_kinds(frame, kinds)
    texts = _free_text(_word_columns(rows, target, kinds), kinds)
    if not texts:
        return False
    labels = read_target(rows, target)
    unread = {name_key(name) for name in (target, *texts, *of_the_split)}
    others = rows.iloc[labels.rows][[name for name in rows if name_key(name) not in unread]]
    targets = Targets(labels.values, labels.class_names is not None)
    for column in Kinds(given=kinds, is_plain=True).fit(others, targets):
        is_unused = isinstance(column, Ignored) and column.reason != UNREADABLE
        if not (is_unused or isinstance(column, Date)):
            return False
    return True


def _word_columns(frame: pd.DataFrame, target: str, kinds: Mapping[str, str]) -> dict[str, pd.Series]:
    """Return the filled cells of each column that holds neither numbers nor the target, and is given no other kind."""
    others = frame.drop(columns=find_columns(frame, [target, *(name for name in kinds if kinds[name] != "text")]))
    texts = {str(name): as_text(cells) for name, cells in others.items() if not holds_numbers(cells, find_unit(cells))}
    return {name: text[text != ""] for name, text in texts.items() if (text != "").any()}


def _free_text(columns: dict[str, pd.Series], kinds: Mapping[str, str]) -> list[str]:
    return [name for name, text in columns.items() if name in kinds or _is_free_text(text)]


def _is_free_text(text: pd.Series) -> bool:
    """Sentences may recur, as after oversampling. Only a few that recur are the names of categories."""
    if shortened_dates(text) is not None:
        return False
    if why_not_categories(text) == "free text":
        return True
    return (
        text.nunique() > _MOST_WORDY_CATEGORIES
        and text.str.count(" ").mean() >= _FEWEST_SPACES
        and not holds_dates(text)
    )


def _text_columns(frame: pd.DataFrame, target: str, kinds: Mapping[str, str]) -> tuple[str, ...]:
    """Return the columns of free text. Without any, as in a script that has no spaces, it is the longest one."""
    columns = _word_columns(frame.sample(min(len(frame), _INSPECTED_ROWS), random_state=0), target, kinds)
    if not columns:
        raise UserError(f"the space reads a column of text, and the table has none but {target!r}")
    return tuple(_free_text(columns, kinds)) or (max(columns, key=lambda name: columns[name].str.len().mean()),)


def joined_text(frame: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Return each row's text: its cells in these columns, on a line each."""
    cells = [as_text(frame[label]) for label in find_columns(frame, columns)]
    return np.array(["\n".join(row) for row in zip(*cells, strict=True)], dtype=object)


def tokenized(texts: Iterable[str], tokenizer: str) -> dict[str, Tensor]:
    """Return the texts' tokens, padded to the longest, with the mask that is 0 at the padding."""
    encodings = _parsed(tokenizer).encode_batch(list(texts))
    return {
        "input_ids": torch.tensor([each.ids for each in encodings]),
        "attention_mask": torch.tensor([each.attention_mask for each in encodings]),
    }


@lru_cache(maxsize=4)
def _parsed(tokenizer: str) -> Any:
    with needs_extra("pretrained", "a model of text"):
        from tokenizers import Tokenizer
    return Tokenizer.from_str(tokenizer)


@dataclass(frozen=True, eq=False)
class _Texts:
    """Texts with their targets, from the shortest to the longest, so that neighbours need little padding."""

    texts: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None

    def __len__(self) -> int:
        return len(self.texts)

    def part(self, positions: np.ndarray | slice) -> "_Texts":
        groups = None if self.groups is None else self.groups[positions]
        return _Texts(self.texts[positions], self.labels[positions], groups)

    def fingerprint(self) -> str:
        return hashlib.sha256("\0".join(self.texts).encode(errors="replace") + self.labels.tobytes()).hexdigest()


class _TextBatches:
    """Batches of texts of about one length, in a random order that follows from the seed and the epoch."""

    def __init__(self, samples: _Texts, batch_size: int, seed: int, read: Callable[[_Texts], Pair]) -> None:
        self._samples = samples
        self._batch_size = batch_size
        self._seed = seed
        self._read = read
        self._epochs: dict[int, list[np.ndarray]] = {}

    def __len__(self) -> int:
        return len(self._samples)

    def probe(self, size: int) -> Pair:
        return self._read(self._samples.part(np.random.default_rng(self._seed).permutation(len(self))[:size]))

    def batch(self, step: int) -> Pair:
        per_epoch = -(-len(self) // self._batch_size)
        epoch, position = divmod(step, per_epoch)
        if epoch not in self._epochs:
            random = np.random.default_rng([self._seed, epoch])
            order = np.argsort(random.normal(np.arange(len(self)), _LENGTH_NOISE * len(self)))
            batches = np.array_split(order, per_epoch)
            self._epochs = {epoch: [batches[place] for place in random.permutation(per_epoch)]}
        return self._read(self._samples.part(self._epochs[epoch][position]))


class TextTask(TableTask):
    """A table of which only the text is read. It is split as any table is, and each candidate brings its tokenizer."""

    noun = "text"
    ensemble = 1
    refits = False
    cross_validated_up_to = 0

    _tokenizer: str | None = None

    @property
    def input_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def suits_trees(self) -> bool:
        return False

    def shape(self, recipe: Recipe) -> TaskShape:
        return TaskShape((), self.outputs)

    def _refit(self, fitted: Self | None) -> None:
        rows = self.train
        if fitted and fitted._kinds.given == self._kinds.given:
            self.columns: tuple[str, ...] = fitted.columns
        else:
            self.columns = _text_columns(rows.frame, self._target.name, self._kinds.given)
        self._unread = [str(name) for name in rows.frame if str(name) not in (*self.columns, self._target.name)]
        if not self.has_classes:
            self._scale = fitted._scale if fitted else (float(rows.labels.mean()), float(rows.labels.std()) or 1.0)
        self.train = self._texts(rows)
        self.validation = self.validation and self._texts(self.validation)
        self.test = self.test and self._texts(self.test)

    def _texts(self, rows: Any) -> _Texts:
        mean, deviation = self._scale
        targets = rows.labels if self.has_classes else ((rows.labels - mean) / deviation)[:, None].astype(np.float32)
        texts = joined_text(rows.frame, self.columns)
        by_length = np.argsort([len(text) for text in texts], kind="stable")
        return _Texts(texts, targets, rows.relations.clusters()).part(by_length)

    def on_new_groups(self, holdout: float, fitted: Self) -> Self | None:
        if self.rule.new_groups is None:
            return None
        rule = Split(join_copies=self.rule.join_copies, group=self.rule.new_groups)
        return self.with_split(rule).split(holdout, fitted=fitted)

    def prepared(self, preparation: InputPreparation | None) -> Self:
        task = copy.copy(self)
        task._tokenizer = preparation.tokenizer if preparation else None
        return task

    def _read(self, like: Tensor, samples: _Texts) -> Pair:
        if self._tokenizer is None:
            raise UserError("the model brings no tokenizer, so it cannot read text")
        tokens = tokenized(samples.texts, self._tokenizer)
        return {name: each.to(like.device) for name, each in tokens.items()}, torch.tensor(samples.labels).to(
            like.device
        )

    def batches(self, recipe: Recipe, seed: int, like: Tensor) -> _TextBatches:
        return _TextBatches(self.train, recipe.batch_size, seed, partial(self._read, like))

    def chunks(self, samples: Any, recipe: Recipe, like: Tensor, size: int | None = None) -> Any:
        size = size or recipe.batch_size
        return (self._read(like, samples.part(slice(start, start + size))) for start in range(0, len(samples), size))

    def example(self, recipe: Recipe, like: Tensor) -> Pair:
        """Return copies of a text with the median number of tokens, at which a size and a latency are taken."""
        spread = self.train.part(slice(None, None, -(-len(self.train) // 100)))
        lengths = self._read(like, spread)[0]["attention_mask"].sum(1)
        return self._read(like, spread.part(np.full(_EXAMPLES, int(lengths.cpu().median(0).indices))))

    def shipped_example(self, like: Tensor) -> Any:
        return self.example(Recipe(), like)[0]

    def rows(self, samples: Any) -> Any:
        return None

    def notices(self) -> list[str]:
        return [*self._target.notices, *Task.notices(self)]

    def interface(self, recipe: Recipe) -> Interface:
        return Interface(
            shape=self.shape(recipe),
            gives="logits" if self.has_classes else "numbers",
            class_names=self.class_names,
            label_type=self.label_type,
            decision=self.decision(recipe),
            text=TextFormat(columns=self.columns, tokenizer=self._tokenizer or ""),
            target=self._target.name,
            target_scale=self._scale,
            input_dtype=None,
        )

    def describe(self) -> list[str]:
        kind = "classes" if self.has_classes else "a number"
        lines = [f"Target: {self._target.name}, taken as {kind}", f"Text: {listing(self.columns)}"]
        if self._unread:
            lines.append(f"Left out, since only text is read: {listing(self._unread)}")
        return lines
