"""A member of an ensemble, as a training's record and a model's file hold it. A report reads it without torch."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Member:
    """One of the networks that a model averages, or its boosted trees. `ModelRecord` describes most fields."""

    arch: str
    seed: int = 0
    weight: float = 1.0
    is_forest: bool = False
    blueprint: dict[str, Any] | None = None
