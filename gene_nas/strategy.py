"""Which candidates a search tries, how far it takes each, and what it selects by."""

from dataclasses import dataclass, replace
from typing import Any

from gene_nas.criteria import CRITERIA, TRAINING_FREE
from gene_nas.errors import UserError, require_choice, require_range
from gene_nas.trial import Trial

SAMPLERS = ("random", "evolution", "exhaustive")
NO_SCREEN = "none"
SCREENS = (NO_SCREEN, *TRAINING_FREE)

_MOST_HALVINGS = 10
_MOST_REPEATS = 1000


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """The defaults are the paper's search: train every cell of a random pool, and select by Gene."""

    score: str = "gene"
    screen: str = NO_SCREEN
    finalists: int = 12
    halvings: int = 0
    repeats: int = 1

    sampler: str = "random"
    generations: int = 5
    population: int = 20

    max_params: int | None = None
    max_macs: int | None = None

    def __post_init__(self) -> None:
        require_choice("score", self.score, tuple(CRITERIA))
        require_choice("screen", self.screen, SCREENS)
        require_choice("sampler", self.sampler, SAMPLERS)
        require_range("halvings", self.halvings, 0, _MOST_HALVINGS)
        require_range("repeats", self.repeats, 1, _MOST_REPEATS)
        for name in ("finalists", "generations", "population", "max_params", "max_macs"):
            if getattr(self, name) is not None:
                require_range(name, getattr(self, name), 1)

    @property
    def screens(self) -> bool:
        return self.screen != NO_SCREEN

    @property
    def has_limits(self) -> bool:
        return self.max_params is not None or self.max_macs is not None

    def override(self, **fields: Any) -> "Strategy":
        """With the fields that are not None replaced. A training-free score has no stages unless they are asked for."""
        given = {name: value for name, value in fields.items() if value is not None}
        if given.get("score") in TRAINING_FREE:
            given = {"screen": NO_SCREEN, "halvings": 0} | given
        if "finalists" in given and given.get("screen", self.screen) == NO_SCREEN:
            raise UserError("--finalists needs a screen, and this search has none: give --screen too")
        return replace(self, **given)

    def admits(self, trial: Trial) -> bool:
        limits = (trial.parameters, self.max_params), (trial.macs, self.max_macs)
        return all(size is None or limit is None or size <= limit for size, limit in limits)
