"""What a worker is asked to do, and what it reports."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from gene_nas.spec import Recipe

Status = Literal["ok", "failed", "screened", "stopped", "over_limit"]
Failure = Literal["error", "diverged", "device_error", "gpu_full", "worker_died", "timeout"]

_BESIDE_THE_JOURNAL = ("checkpoint", "outputs")


@dataclass(frozen=True)
class Hardware:
    """What a worker computes on."""

    device: str
    name: str
    threads: int
    native_bfloat16: bool


@dataclass(frozen=True, order=True)
class GeneScore:
    """Gene and its two parts: `gene` = `train_loss` + 2 `u_sgd`. Lower is better.

    Gene is a score from a bound, and no estimate of the test loss.
    """

    gene: float
    train_loss: float
    u_sgd: float

    def __float__(self) -> float:
        return self.gene


@dataclass(frozen=True)
class Fingerprint:
    """A few values by which an untrained model is known again, wherever its code lies and however that is written."""

    layers: str  # a hash of its layers and its parameters' shapes
    outputs: list[float]  # on fixed inputs
    optimizer: str | None = None  # a hash of its own optimiser's settings
    loss: float | None = None  # of those outputs, under the user's loss


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What is known of one candidate. The journal has one for each stage that the candidate ended.

    `score` is the value that ranks it at its stage, `params` are its choices in a space of choices, and `parameters`
    counts its weights. `status` is its fate if it goes no further. A failed trial has a `reason` and no score.
    docs/reference/formats.md describes the fields.
    """

    score: float | None = None
    index: int
    arch: str
    params: dict[str, Any] = field(default_factory=dict)
    status: Status
    gene: float | None = None
    train_loss: float | None = None
    u_sgd: float | None = None
    seconds: float = 0.0
    failure: Failure | None = None
    reason: str | None = None
    generation: int = 0
    stage: int = 0
    steps: int | None = None
    measures: dict[str, float | None] = field(default_factory=dict)  # None is not finite, and ranks last
    beats_constant: bool | None = None  # whether it does better than a constant prediction, if it was trained
    assessment: dict[str, Any] | None = field(default=None, repr=False)  # an `Assessment` on the validation samples
    epochs: tuple[GeneScore, ...] = field(default=(), repr=False)  # Gene after each whole epoch
    curve: tuple[dict[str, int | float], ...] = field(default=(), repr=False)  # of `step`, `batch_loss` and `u_sgd`
    repeats: tuple[dict[str, float | None], ...] = ()  # each seed's values, if the fields above are means of several
    deviation: float | None = None  # of the score over the repeats; only in a ranking
    within_noise: bool | None = None  # whether the repeats cannot tell it from the best; only in a ranking
    connected: bool = True
    parameters: int | None = None
    macs: int | None = None
    fingerprint: Fingerprint | None = field(default=None, repr=False)
    node: str | None = None
    device: str | None = None
    gpu: str | None = None
    checkpoint: bytes | None = field(default=None, repr=False)  # of a training that can go on; never in the journal
    outputs: bytes | None = field(default=None, repr=False)  # for the validation samples; nor are these

    @property
    def is_settled(self) -> bool:
        """Whether another try would end the same way. After a lack of memory or a lost worker it may not."""
        return self.failure in (None, "diverged")

    def value(self, name: str) -> float | None:
        """Return a measurement by name, be it a field or one of `measures`."""
        return self.measures[name] if name in self.measures else getattr(self, name, None)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain values, as the journal holds them."""
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__ if name not in _BESIDE_THE_JOURNAL}
        return fields | {
            "epochs": [dict(vars(score)) for score in self.epochs],
            "fingerprint": self.fingerprint and asdict(self.fingerprint),
        }


@dataclass(frozen=True)
class Job:
    """One piece of work on one candidate. Together with the task and the space, it determines the result."""

    index: int
    arch: str
    recipe: Recipe  # whose precision is no longer `auto`
    seed: int
    metrics: tuple[Any, ...] = ()  # the `Metric`s to measure besides Gene, which every training records
    stop: int | None = None  # the step at which to stop, with a checkpoint; 0 trains nothing, and None to the end
    checkpoint: bytes | None = field(default=None, repr=False)  # from an earlier stop; it only saves time
    final_recipe: Recipe | None = None  # which sets the size of the network that will be shipped
    quality: str | None = None  # the quality metric to measure on the validation samples
    tunes_threshold: bool = False  # whether that is measured at the threshold which suits it
    required: tuple[str, ...] = ()  # the measurements without which the candidate fails
    takes_size: bool = True
    takes_fingerprint: bool = False
    fold: int = 0  # of the task, in a cross-validation
    keeps_outputs: bool = False  # those for the validation samples
    is_baseline: bool = False  # assess the plain model, in place of a candidate

    def failed(self, failure: Failure, reason: str) -> Trial:
        return Trial(index=self.index, arch=self.arch, status="failed", failure=failure, reason=reason)
