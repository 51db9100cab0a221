"""What a classifier's outputs stand for: the type of its labels, and the rule that picks one of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

Label = str | int | float | bool
LabelType = Literal["str", "int", "float", "bool"]

_TYPES: dict[str, LabelType] = {
    "integer": "int",
    "floating": "float",
    "mixed-integer-float": "float",
    "boolean": "bool",
}


def label_type_of(labels: Any) -> LabelType:
    """Return the type of these labels, gaps aside. Any but numbers and truth values count as text.

    >>> label_type_of(pd.Series([3, None, 7], dtype="category")), label_type_of([1, "a"])
    ('int', 'str')
    """
    values = pd.Series(labels)
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.cat.categories
    return _TYPES.get(pd.api.types.infer_dtype(values), "str")


def typed_labels(names: Sequence[str], label_type: LabelType) -> list[Label]:
    """Return the labels that the names of classes stand for.

    >>> typed_labels(["False", "True"], "bool"), typed_labels(["1", "2.5"], "float")
    ([False, True], [1.0, 2.5])
    """
    if label_type == "bool":
        return [name.lower() in ("true", "1") for name in names]
    if label_type == "int":
        return [int(name.removesuffix(".0")) for name in names]  # gaps make pandas print whole numbers so
    return [float(name) if label_type == "float" else name for name in names]


@dataclass(frozen=True, kw_only=True)
class Decision:
    """How a sample's class follows from its true probabilities. By default it is the likeliest one.

    Attributes:
        class_weights: The weight of each class in the training loss. A network then learns each probability times its
            weight, so the model divides by the weights again. They still decide, unless there is a threshold.
        threshold: The probability above which the second of two classes is predicted.

    >>> Decision(threshold=0.2).classes(np.array([[0.9, 0.1], [0.7, 0.3]])).tolist()
    [0, 1]
    """

    class_weights: tuple[float, ...] | None = None
    threshold: float | None = None

    @property
    def factors(self) -> tuple[float, ...] | None:
        """What each class's probability is multiplied by before the greatest is taken, or None for nothing."""
        if self.threshold is None:
            return self.class_weights
        return self.threshold, 1 - self.threshold

    def logit_bias(self, outputs: int) -> list[float]:
        """Return what the class weights add to each of a network's logits. A lone logit is the second class's."""
        logs = np.log(self.class_weights or np.ones(max(outputs, 2)))
        return (logs if outputs > 1 else np.diff(logs)).tolist()

    def classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the class number for each row of probabilities."""
        if self.factors is None:
            return probabilities.argmax(1)
        return (probabilities * np.array(self.factors)).argmax(1)

    def describe(self, names: Sequence[str]) -> str | None:
        """Say how the class is picked, unless it is the likeliest one."""
        if self.threshold is not None:
            return f"{names[1]} is predicted where its probability is above {self.threshold:g}"
        if self.class_weights:
            return "the class whose probability times its class weight is the greatest is predicted"
        return None
