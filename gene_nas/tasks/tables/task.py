"""Predicting one column of a table from the others."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from gene_nas.spec import Recipe
from gene_nas.tasks.interface import Interface
from gene_nas.tasks.sources import Pair, open_source
from gene_nas.tasks.tables.features import TableFeatures
from gene_nas.tasks.tables.preparation import Preparation, read_target
from gene_nas.tasks.task import Task


@dataclass(frozen=True, eq=False)
class _Rows:
    """Rows as they were read, with their targets."""

    frame: pd.DataFrame
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def part(self, positions: np.ndarray | slice) -> "_Rows":
        return _Rows(self.frame.iloc[positions], self.labels[positions])


class TableTask(Task):
    """A task on data frames. `split` fits the preparation to the training rows, and only then can it be trained on.

    The network gets standardised features, and a regression's target is standardised too.
    """

    noun = "row"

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
        self._scale = 0.0, 1.0

    def _open(self, data: pd.DataFrame) -> _Rows:
        target = self._target
        if data is not self._frame:
            target = read_target(data, target.name, "classes" if target.class_names else "numbers", target.class_names)
        return _Rows(data.iloc[target.rows], target.values)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.preparation.width,)

    @property
    def class_names(self) -> list[str] | None:
        return list(self._target.class_names) if self._target.class_names else None

    def _refit(self, fitted: Self | None) -> None:
        rows, name = self.train, self._target.name
        self.preparation: Preparation = (
            fitted.preparation if fitted else Preparation.fit(rows.frame, name, rows.labels, not self.has_classes)
        )
        if not self.has_classes:
            self._scale = fitted._scale if fitted else (float(rows.labels.mean()), float(rows.labels.std()) or 1.0)
        self._features: dict[torch.device, TableFeatures] = {}
        self.categorical = list(self.preparation.categorical)
        self.train, self.validation, self.test = (self._encoded(each) for each in (rows, self.validation, self.test))

    def _encoded(self, rows: _Rows | None) -> Any:
        if rows is None:
            return None
        mean, deviation = self._scale
        targets = rows.labels if self.has_classes else ((rows.labels - mean) / deviation)[:, None].astype(np.float32)
        return open_source((self.preparation.encode(rows.frame), targets))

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
        return [f"Target: {self._target.name}, taken as {kind}", *unlabelled, *self.preparation.describe()]
