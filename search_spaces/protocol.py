"""The shapes that networks are built for, and the protocol of a numbered benchmark."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

if TYPE_CHECKING:
    from torch import nn


class ArchitectureError(ValueError):
    """A string or an index that names no architecture of the space."""


class UnavailableError(ValueError):
    """A backbone that cannot be had or cannot serve. The message says why, as a clause."""


@dataclass(frozen=True, kw_only=True)
class NetworkShape:
    """What a network needs besides its architecture. The defaults are NAS-Bench-201's on CIFAR-10."""

    classes: int = 10
    resolution: int = 32
    channels: int = 16
    cells_per_stage: int = 5
    literal: bool = False  # share and skip no operation of the definition, for scores that count them


class TaskShape(NamedTuple):
    """What a model must fit: the second argument of a space's `build(trial, task)`.

    `input_shape` is that of one sample, such as (features,) or (channels, height, width); with several inputs, of the
    first. `outputs` is the number of classes, or of the values that a regression predicts. Of a prepared table's
    features, the first `continuous` are of about unit scale, and the others are 0 or 1. For other data it is None.
    """

    input_shape: tuple[int, ...]
    outputs: int
    continuous: int | None = None


@dataclass(frozen=True)
class InputNeeds:
    """How a model wants raw data to be read. A module says so in its attribute `input_needs`.

    A search builds a few models and looks through their layers, so the needs hold inside any wrapper too.

    Attributes:
        form: With "table", a matrix is prepared as a table's columns are. With "images", an array of three or four
            dimensions whose targets are classes is read as images. Otherwise only 8-bit arrays are images, and the
            model gets all others as they are.
        longest_side: The size at which larger photos are held.
        most_bytes: The memory that the training photos may take. Many are held smaller, to keep to it.
        reads_text: Whether a table is read as its text alone.
    """

    form: Literal["table", "images"] | None = None
    longest_side: int | None = None
    most_bytes: int | None = None
    reads_text: bool = False


@dataclass(frozen=True, kw_only=True)
class InputPreparation:
    """How one candidate wants its inputs prepared, in place of the task's own way.

    Attributes:
        size: The height and the width to which images are stretched.
        mean: For each channel, on a scale to 1. With None, it and `deviation` are the training images' own.
        tokenizer: The content of a `tokenizer.json` that truncates and pads.
    """

    size: tuple[int, ...] | None = None
    mean: tuple[float, ...] | None = None
    deviation: tuple[float, ...] | None = None
    tokenizer: str | None = None


class Transfer(NamedTuple):
    """How a pretrained candidate starts, before any step of training.

    Its model has an `encoder`, `features(*inputs)`, `calibrate(*inputs)` and `set_head(centre, weight, bias)`, as those
    of `pretrained` do.

    Attributes:
        key: Names what `encoder` builds. Candidates with the same key and preparation share its outputs.
        encoder: Builds the frozen backbone, which gives a list with the features at each of several depths.
        place: Which of those are the candidate's.
        teacher: Another candidate, whose frozen features this one first learns to give.
    """

    key: str
    encoder: Callable[[], nn.Module]
    place: int
    teacher: str | None = None


class Rung(NamedTuple):
    """A candidate's place among others that differ from it only in `sizes`, such as a depth and a resolution.

    On one ladder, parameters, multiply-adds and latency never fall as any of the sizes grows.
    """

    ladder: str
    sizes: tuple[int, ...]

    def is_at_most(self, other: Rung) -> bool:
        """Return whether no size is above that of another rung of the ladder."""
        return all(own <= theirs for own, theirs in zip(self.sizes, other.sizes, strict=True))


class Size(NamedTuple):
    """Parameters, and multiply-adds of the convolutions and linear layers for one image, biases included."""

    parameters: int
    macs: int


class PublicTable(NamedTuple):
    """A published file of a benchmark's true accuracies, which is fetched from `url` and must match `sha256`.

    `read` turns its bytes into the percentage of each architecture, in the space's order. A CSV file with the columns
    `accuracy`, and `arch` or `index`, needs none.
    """

    url: str
    sha256: str
    read: Callable[[bytes], Sequence[float]] | None = None


class SearchSpace(Protocol):
    """A finite, numbered set of networks that are built for a `NetworkShape`, as a benchmark's are.

    Workers receive it pickled. It may also have any of these:

    - `drawing(arch)`, which gives an SVG picture for the report.
    - `full_epochs`, the length of its benchmark's training, and `full_training`, a mapping with other fields of that
      training's recipe, such as `weight_decay`. With `full_epochs`, the presets take it as a benchmark.
    - `public_tables`, a `PublicTable` for each data set's name.
    - `best_accuracies`, the benchmark's best percentage on each data set that it covers.
    - `nats_bench`, the name of its part of NATS-Bench, whose folders then serve as its truth.
    - `paper_seeds`, the seeds of the random pools that Gene's paper searched.
    - `screen`, the name of the training-free score that screens it best.
    - `operation_counts(arch, shape)`, a mapping from each kind of work to its amount, for estimates of latency. Without
      it, each candidate is built and run to count them.
    - `same_as(arch)`, the one string that stands for all which have the same network.
    - `formula(arch)`, a text that is the same for all which compute the same, even if their costs differ. The
      default screens pass only one of those. Without it, `same_as` serves.
    - `is_reachable(arch)`, which picks out the architectures that published rank correlations cover.
    """

    name: str

    def __len__(self) -> int: ...

    def arch(self, index: int) -> str:
        """Return the canonical string of an index. Raises `ArchitectureError` outside the space."""

    def index(self, arch: str) -> int:
        """Return the index of a string. Raises `ArchitectureError` if it is malformed."""

    def build(self, arch: str, shape: NetworkShape) -> nn.Module:
        """Build a new network from images of three channels to logits, with weights from torch's global generator.

        For AZ-NAS it has a submodule `blocks`, whose children run in order between the stem and the head.
        """

    def size(self, arch: str, shape: NetworkShape) -> Size:
        """Return the size of the network. It is asked of every candidate, so it should be cheap."""

    def neighbours(self, arch: str) -> list[str]:
        """Return the architectures that one mutation leads to, in a fixed order."""

    def is_connected(self, arch: str) -> bool:
        """Return whether the output depends on the input."""
