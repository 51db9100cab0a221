"""What a worker is asked to do, and what it reports."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

from gene_nas.recipe import Recipe

DIVERGED, WORKER_DIED = "diverged", "its worker died"  # how such reasons begin

Status = Literal["ok", "failed", "screened", "stopped", "over_limit"]


class Hardware(NamedTuple):
    device: str
    name: str
    threads: int
    native_bfloat16: bool


@dataclass(frozen=True)
class Job:
    """Together with the data, this determines the result. The recipe's precision is no longer `auto`."""

    index: int
    arch: str
    recipe: Recipe
    seed: int
    instruments: tuple[str, ...] = ()  # the measurements to take besides those of training
    stop: int | None = None  # the step at which to stop, with a checkpoint; 0 trains nothing, and None to the end
    checkpoint: bytes | None = field(default=None, repr=False)  # from an earlier stop; it only saves time
    inspect: bool = False  # measure nothing, and describe the untrained network's behaviour


@dataclass(frozen=True, order=True)
class GeneScore:
    """`gene` = `train_loss` + 2 `u_sgd`. Lower is better."""

    gene: float
    train_loss: float
    u_sgd: float

    def __float__(self) -> float:
        return self.gene


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A line of the journal. The status is the cell's if it goes no further. A failure has a reason and no score."""

    index: int
    arch: str
    status: Status
    gene: float | None = None
    train_loss: float | None = None
    u_sgd: float | None = None
    seconds: float = 0.0
    reason: str | None = None
    generation: int = 0
    stage: int = 0
    steps: int | None = None
    measures: dict[str, float | None] = field(default_factory=dict)  # None is not finite, and ranks last
    epochs: tuple[GeneScore, ...] = ()  # the score after each whole epoch
    curve: tuple[dict[str, float], ...] = ()  # `step`, `batch_loss` and `u_sgd` at a few points of the training
    repeats: tuple[dict[str, float | None], ...] = ()  # each seed's values, if the fields above are means of several
    deviation: float | None = None  # of the score over the repeats; only in a ranking
    within_noise: bool | None = None  # whether the repeats cannot tell it from the best; only in a ranking
    connected: bool = True
    parameters: int | None = None
    macs: int | None = None
    node: str | None = None
    device: str | None = None
    gpu: str | None = None
    checkpoint: bytes | None = field(default=None, repr=False)  # of a training that can go on; never in the journal

    @property
    def is_settled(self) -> bool:
        """Whether another try would end the same way. After a lack of memory or a lost worker it may not."""
        return self.reason is None or self.reason.startswith(DIVERGED)

    def value(self, name: str) -> float | None:
        """A field or a measurement."""
        return self.measures[name] if name in self.measures else getattr(self, name, None)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "checkpoint"}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Trial":
        trial = cls(**fields)
        epochs = tuple(GeneScore(**score) for score in fields.get("epochs", ()))
        return replace(trial, epochs=epochs, curve=tuple(trial.curve), repeats=tuple(trial.repeats))
