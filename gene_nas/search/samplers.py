"""Which candidates a search tries. A sampler proposes whole generations, so timing and workers change nothing."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from gene_nas.criteria import CRITERIA
from gene_nas.errors import UserError
from gene_nas.search.ranker import rank
from gene_nas.settings import Settings
from gene_nas.trial import Trial
from search_spaces import SearchSpace

_TOURNAMENT_SHARE = 1 / 4
_MUTATIONS = 20  # in search of a new, admissible child, before any new candidate will do
_MOST_SHUFFLED = 10_000_000


class Sampler(Protocol):
    size: int
    generations: int

    def ask(self) -> list[int]:
        """The next generation. No candidate is proposed twice."""

    def tell(self, ranking: Sequence[Trial]) -> None:
        """Those of the generation that were scored in full, best first."""


def random_pool(space_size: int, samples: int, seed: int) -> list[int]:
    """The paper's draw, with replacement. Each distinct index appears once, where it was first drawn.

    >>> random_pool(15_625, 3, seed=1)
    [13349, 235, 12172]
    """
    return list(dict.fromkeys(np.random.RandomState(seed).randint(0, space_size, samples).tolist()))


def portion(total: int, part: int, parts: int) -> int:
    """
    >>> [portion(12, part, 5) for part in range(5)]
    [3, 3, 2, 2, 2]
    """
    return total // parts + (part < total % parts)


class FixedPool:
    generations = 1

    def __init__(self, pool: list[int]) -> None:
        self._pool, self.size = pool, len(pool)

    def ask(self) -> list[int]:
        return self._pool

    def tell(self, ranking: Sequence[Trial]) -> None:
        pass


class Evolution:
    """Regularised evolution (Real et al., 2019): a tournament's winner is mutated, and the oldest members die.

    The first generation is random. Only candidates that pass every stage join the population.
    """

    def __init__(self, space: SearchSpace, settings: Settings, admits: Callable[[int], bool]) -> None:
        strategy = settings.strategy
        self.size = min(settings.samples, len(space))
        trained = min(self.size, strategy.finalists) if strategy.screens else self.size
        self.generations = min(strategy.generations, trained)
        self._space, self._admits, self._criterion = space, admits, CRITERIA[strategy.score]
        self._random = np.random.RandomState(settings.seed)
        self._strangers = _shuffled(len(space), self._random)
        self._population: deque[Trial] = deque(maxlen=strategy.population)
        self._seen: set[int] = set()
        self._generation = 0

    def ask(self) -> list[int]:
        parents, children = rank(self._population, self._criterion), []
        for _ in range(portion(self.size, self._generation, self.generations)):
            children.append(self._child(parents) if parents else self._stranger())
            self._seen.add(children[-1])
        self._generation += 1
        return children

    def tell(self, ranking: Sequence[Trial]) -> None:
        self._population.extend(reversed(ranking))  # within a generation, the worst count as the oldest

    def _child(self, parents: Sequence[Trial]) -> int:
        entrants = min(len(parents), max(2, round(len(parents) * _TOURNAMENT_SHARE)))
        arch = parents[self._random.choice(len(parents), entrants, replace=False).min()].arch
        for _ in range(_MUTATIONS):
            neighbours = [self._space.index(each) for each in self._space.neighbours(arch)]
            if not neighbours:
                break
            self._random.shuffle(neighbours)
            for index in neighbours:
                if index not in self._seen and self._admits(index):
                    return index
            arch = self._space.arch(neighbours[0])
        return self._stranger()

    def _stranger(self) -> int:
        return next(index for index in self._strangers if index not in self._seen)


def _shuffled(space_size: int, random: np.random.RandomState) -> Iterator[int]:
    """A space too large to list is drawn from without end, and with replacement."""
    if space_size > _MOST_SHUFFLED:
        return iter(lambda: int(random.randint(space_size, dtype=np.int64)), None)
    return iter(random.permutation(space_size).tolist())


def make_sampler(space: SearchSpace, settings: Settings, admits: Callable[[int], bool]) -> Sampler:
    """`admits(index)` says whether a candidate is within the limits on size."""
    if settings.cells:
        return FixedPool(list(settings.cells))
    if settings.strategy.sampler == "evolution":
        return Evolution(space, settings, admits)
    if settings.strategy.sampler == "exhaustive":  # shuffled, so that a time budget leaves a fair sample
        if len(space) > _MOST_SHUFFLED:
            raise UserError(f"{len(space):,} architectures are too many for --sampler exhaustive: choose another")
        return FixedPool(list(_shuffled(len(space), np.random.RandomState(settings.seed))))
    return FixedPool(random_pool(len(space), settings.samples, settings.seed))
