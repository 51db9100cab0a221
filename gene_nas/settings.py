"""What determines a search's results."""

from dataclasses import asdict, dataclass, field
from typing import Any

from gene_nas.errors import UserError, require_range
from gene_nas.presets import DATASETS
from gene_nas.recipe import Recipe
from gene_nas.strategy import Strategy
from search_spaces import BUILT_IN

_LARGEST_SEED = 2**32 - 1
_MOST_SAMPLES = 10_000_000


@dataclass(frozen=True, kw_only=True)
class Settings:
    space: str
    dataset: str
    preset: str
    samples: int
    seed: int
    train_seed: int
    recipe: Recipe
    strategy: Strategy = field(default_factory=Strategy)
    cells: tuple[int, ...] = ()  # the pool, if it is given and not drawn

    def __post_init__(self) -> None:
        require_range("samples", self.samples, 1, _MOST_SAMPLES)
        require_seed("seed", self.seed)
        require_seed("train_seed", self.train_seed)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Settings":
        parts: dict[str, Any] = {
            "recipe": Recipe(**fields["recipe"]),
            "strategy": Strategy(**fields.get("strategy", {})),
            "cells": tuple(fields.get("cells", ())),
        }
        return cls(**fields | parts)

    def require_continues(self, stored: "Settings") -> None:
        """The `samples` and `repeats` of a fixed pool may grow: the larger search begins with the smaller.

        The user's own data and space may move, since the run knows them by their content.
        """
        if {*self.cells} != {*stored.cells}:
            raise UserError(
                f"the run was started with another list of cells: it {_listing(stored.cells, self.cells)}, and this "
                f"search {_listing(self.cells, stored.cells)}. Repeat that list, or give a new --out"
            )
        new, old = (asdict(each) | asdict(each.recipe) | asdict(each.strategy) for each in (self, stored))
        free = {
            "samples": self.samples > stored.samples and self.strategy.sampler == "random",
            "repeats": self.strategy.repeats > stored.strategy.repeats and self.strategy.sampler != "evolution",
            "dataset": {self.dataset, stored.dataset}.isdisjoint(DATASETS),
            "space": {self.space, stored.space}.isdisjoint(BUILT_IN),
        } | dict.fromkeys(("recipe", "strategy", "cells"), True)
        if changed := [name for name in new if new[name] != old[name] and not free.get(name)]:
            differences = ", ".join(f"{name} was {old[name]} and is now {new[name]}" for name in changed)
            raise UserError(
                f"the run was started with other settings: {differences}. Repeat those, or give a new --out"
            )


def _listing(cells: tuple[int, ...], others: tuple[int, ...]) -> str:
    own = sorted({*cells} - {*others})
    return f"lists {len(cells):,}" + (f" with cell {own[0]}" if own else "") if cells else "has no list"


def require_seed(name: str, seed: int) -> None:
    require_range(name, seed, 0, _LARGEST_SEED)
