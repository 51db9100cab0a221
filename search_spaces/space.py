"""What the engine needs from a space, and the two kinds of space that can be listed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import filterfalse, islice
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from search_spaces.protocol import (
    ArchitectureError,
    InputNeeds,
    InputPreparation,
    NetworkShape,
    Rung,
    SearchSpace,
    Size,
    TaskShape,
    Transfer,
)

if TYPE_CHECKING:
    from numpy.random import RandomState
    from torch import nn
    from torch.optim import Optimizer

    Built = nn.Module | tuple[nn.Module, Optimizer]

Factory = Callable[[int], "Built"]

MOST_LISTED = 10_000_000
_MOST_DRAWS = 1000


class Space(ABC):
    """A set of candidates that can be drawn, mutated and built. A candidate's identity is its string, `arch`.

    Attributes:
        count: How many candidates there are, if they are numbered.
        scalable: Whether networks are built for any `NetworkShape`. A search then trains a smaller proxy network,
            with the recipe's initialisation. Other models keep their own weights, and see the data as it is.
        is_benchmark: Whether it is a published benchmark for images. On a built-in data set, the presets then apply
            as they stand.
        default_samples: How many candidates a search draws, in place of the task's number.
        full_epochs: On images, the length of the benchmarks' schedule that trains the winner. With None, the task
            fits a schedule to the data.
        full_training: Other fields of that schedule's recipe, such as `weight_decay`.
        input_needs: How raw data is to be read. With None, its models are asked.
        screen: The score of its own screen, which then passes `default_finalists` candidates. In a scalable space it
            only takes the place of a preset's screen.
        fine_tunes: Whether its models are pretrained. They get a short schedule, and are built as seldom as can be.
        default_backbones: The names that it opens for "images" and for "text", if it has `with_backbone`.
        backbones: Those that are open, each as `NAME@REVISION`.
        fallback: The built-in space that takes its place as a default, if no backbone can be had.
    """

    count: int | None = None
    scalable = False
    is_benchmark = False
    default_samples: int | None = None
    full_epochs: int | None = 200
    full_training: Mapping[str, Any] = MappingProxyType({})
    input_needs: InputNeeds | None = InputNeeds("images")
    screen: str | None = None
    default_finalists: int | None = None
    fine_tunes = False
    default_backbones: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    backbones: tuple[str, ...] = ()
    fallback: str | None = None

    @abstractmethod
    def sample(self, random: RandomState) -> str:
        """Draw one candidate."""

    @abstractmethod
    def mutations(self, arch: str, random: RandomState) -> Iterator[str]:
        """Yield a finite number of candidates that differ a little from `arch`, in a random order."""

    @abstractmethod
    def build(self, arch: str, shape: NetworkShape) -> Built:
        """Build a new model from torch's global generator, alone or with its optimiser."""

    def shuffled(self, random: RandomState) -> Iterator[str]:
        """Yield each candidate once, or draw without end if they cannot be listed."""
        if self.count is None or self.count > MOST_LISTED:
            return iter(lambda: self.sample(random), None)
        return map(self.arch, random.permutation(self.count).tolist())

    def canonical(self, arch: Any) -> str:
        """Return the one spelling of a candidate. Raises `ArchitectureError` if it is not in the space."""
        return str(arch)

    def is_pruned(self, arch: str) -> bool:
        """Return whether the space rules out a candidate that it has drawn. A search then draws another."""
        return False

    def unpruned(self, draws: Iterable[str], number: int) -> list[str]:
        """Return the first `number` of the draws that are not pruned, or fewer if nearly all are."""
        return list(islice(filterfalse(self.is_pruned, islice(draws, _MOST_DRAWS)), number))

    def keep_spellings(self, archs: Iterable[str]) -> None:  # noqa: B027
        """Spell the candidates of a stored run as it does, if the space would now round their numbers otherwise."""

    def arch(self, index: int) -> str:
        """Return the candidate of that number."""
        raise ArchitectureError("the candidates of this space are not numbered")

    def index(self, arch: str) -> int | None:
        """Return a candidate's number, if the space numbers them."""
        return None

    def params(self, arch: str) -> dict[str, Any]:
        """Return the choices that make up a candidate, by name."""
        return {}

    def size(self, arch: str, shape: NetworkShape) -> Size | None:
        """Return a candidate's size, if that is known without building it."""
        return None

    def operation_counts(self, arch: str, shape: NetworkShape) -> Mapping[str, float]:
        """Return how much of each kind of work a candidate does, for estimates of its latency. With none, it is run."""
        return {}

    def is_connected(self, arch: str) -> bool:
        """Return whether the candidate's output depends on its input."""
        return True

    def formula(self, arch: str) -> str:
        """Return a text that is the same for all candidates which compute the same, so that one is trained for all."""
        return arch

    def rung(self, arch: str) -> Rung | None:
        """Return a candidate's place on a ladder of sizes, by which most need not be measured against a limit."""
        return None

    def finalists(self, ranking: Sequence[str], places: int, validation_samples: int) -> list[str] | None:
        """Choose who goes on from the screen's ranking. With None, the first `places` do.

        A numbered space may add candidates that were not screened, if each is as large as the one before it.
        """
        return None

    def relative_length(self, arch: str) -> float:
        """Return how long a candidate is trained, as a multiple of the recipe's length. With 0 it takes no step."""
        return 1

    def pool(self, is_timed: bool) -> Sequence[int]:
        """Return the numbers of the candidates that a search of the whole space starts with."""
        return range(self.count or 0)

    def baseline(self, ranking: Sequence[str]) -> tuple[str, str] | None:
        """Return a name and a frozen finalist to hold the winner against, given the screen's ranking."""
        return None

    def preparation(self, arch: str) -> InputPreparation | None:
        """Return how a candidate's inputs are prepared, if it does not leave that to the task."""
        return None

    def transfer(self, arch: str) -> Transfer | None:
        """Return how a candidate's head is fitted, if it is pretrained."""
        return None

    def for_task(self, task: TaskShape, resolution: int | None) -> Space:
        """Return the space for a task, whose images the user may have asked to see at one resolution."""
        return self

    def with_backbone(self, name: str, revision: str | None, kind: str, module: nn.Module | None) -> Space:
        """Return the space with one more backbone for "images" or "text", or raise `UnavailableError`.

        `name` is on the Hugging Face hub, or a folder's absolute path, or else says where `module` came from.
        """
        raise NotImplementedError

    def blueprint(self, arch: str) -> dict[str, Any] | None:
        """Return what a trained model must store, as plain values, for `from_blueprint` to build it anywhere."""
        return None

    def from_blueprint(self, blueprint: Mapping[str, Any], module: nn.Module | None) -> Space:
        """Return a space that builds a stored model. Raises `UnavailableError` if that needs the user's `module`."""
        raise NotImplementedError


class ListedSpace(Space):
    """A space whose candidates are numbered from 0."""

    count: int

    @abstractmethod
    def index(self, arch: str) -> int: ...

    @abstractmethod
    def neighbours(self, arch: str) -> list[str]:
        """Return the candidates that one mutation leads to, in a fixed order."""

    def __len__(self) -> int:
        return self.count

    def sample(self, random: RandomState) -> str:
        return self.arch(int(random.randint(self.count, dtype="int64")))

    def mutations(self, arch: str, random: RandomState) -> Iterator[str]:
        neighbours = list(self.neighbours(arch))
        random.shuffle(neighbours)
        return iter(neighbours)

    def canonical(self, arch: Any) -> str:
        return self.arch(self.index(arch) if isinstance(arch, str) else int(arch))


class NumberedSpace(ListedSpace):
    """A benchmark, or any other `SearchSpace`, as the engine sees it."""

    scalable = True
    default_samples = 100
    input_needs = InputNeeds("images", NetworkShape.resolution)

    def __init__(self, networks: SearchSpace) -> None:
        self.networks = networks
        self.count = len(networks)
        self.is_benchmark = hasattr(networks, "full_epochs")
        self.full_epochs = getattr(networks, "full_epochs", Space.full_epochs)
        self.screen = getattr(networks, "screen", None)
        self.full_training = dict(getattr(networks, "full_training", {}))

    def arch(self, index: int) -> str:
        return self.networks.arch(index)

    def index(self, arch: str) -> int:
        return self.networks.index(arch)

    def neighbours(self, arch: str) -> list[str]:
        return self.networks.neighbours(arch)

    def build(self, arch: str, shape: NetworkShape) -> Built:
        return self.networks.build(arch, shape)

    def size(self, arch: str, shape: NetworkShape) -> Size:
        return Size(*map(int, self.networks.size(arch, shape)))

    def operation_counts(self, arch: str, shape: NetworkShape) -> Mapping[str, float]:
        counts = getattr(self.networks, "operation_counts", None)
        return counts(arch, shape) if counts else {}

    def is_connected(self, arch: str) -> bool:
        return bool(self.networks.is_connected(arch))

    def formula(self, arch: str) -> str:
        same_as = getattr(self.networks, "same_as", str)
        return getattr(self.networks, "formula", same_as)(arch)


class NamedModels(ListedSpace):
    """A mapping from names to factories, each of which takes the number of outputs and returns a new model.

    >>> space = NamedModels({"small": print, "large": print})
    >>> space.arch(1), space.neighbours("large")
    ('large', ['small'])
    """

    def __init__(self, factories: Mapping[str, Factory]) -> None:
        self._factories, self._names, self.count = dict(factories), list(factories), len(factories)
        self._indices = {name: index for index, name in enumerate(self._names)}

    def arch(self, index: int) -> str:
        if not 0 <= index < self.count:
            raise ArchitectureError(f"index {index} is out of range: the models are numbered 0 to {self.count - 1}")
        return self._names[index]

    def index(self, arch: str) -> int:
        if arch not in self._indices:
            raise ArchitectureError(f"unknown model {arch!r}: choose from {', '.join(self._names[:20])}")
        return self._indices[arch]

    def neighbours(self, arch: str) -> list[str]:
        return [name for name in self._names if name != arch]

    def build(self, arch: str, shape: NetworkShape) -> Built:
        return self._factories[self.canonical(arch)](shape.classes)
