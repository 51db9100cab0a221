"""Which candidates a search tries. A sampler proposes whole generations, so timing and workers change nothing."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gene_nas.scores import Score
from gene_nas.search.ranking import rank
from gene_nas.trial import Trial
from search_spaces import Space

Proposal = str | int | Mapping[str, Any]

_TOURNAMENT_SHARE = 1 / 4
_MUTATIONS = 20  # in search of a new, admissible child, before any new candidate will do


@dataclass
class SearchState:
    """What a sampler knows when it proposes a generation.

    Attributes:
        space: It has `sample(random)`, `mutations(arch, random)` and `params(arch)`.
        random: A generator that the search's seed fixes. Draw from no other, so that a resume proposes the same.
        score: What the search selects by.
        admits: Says whether a candidate is within the limits.
        seen: The candidates that have been proposed.
        rankings: For each past generation, its trials that were scored in full, best first.
        trials: Every past candidate's last trial, those that came furthest and scored best first.
    """

    space: Space
    random: np.random.RandomState
    score: Score
    admits: Callable[[str], bool]
    seen: set[str] = field(default_factory=set)
    rankings: list[list[Trial]] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)


class Sampler:
    """Proposes the candidates of a search. Subclass it, or give any object with `propose`.

    The search's `samples` are divided among `generations`, and each generation passes through all the stages before
    the next is proposed. The search works on a copy, so a sampler may keep what it likes in its attributes.

    >>> class SmallestFirst(Sampler):
    ...     def propose(self, search):
    ...         return ({"depth": depth} for depth in range(4))
    """

    generations = 1

    def propose(self, search: SearchState) -> Iterable[Proposal]:
        """Yield candidates for the next generation: strings, numbers or mappings of choices.

        The search takes as many as it needs, so they may go on without end. It skips any that it has seen.
        """
        raise NotImplementedError


class RandomSampler(Sampler):
    """Independent draws. In a numbered space they are the paper's: `RandomState(seed).randint(0, size, samples)`."""

    def propose(self, search: SearchState) -> Iterator[str]:
        while True:
            yield search.space.sample(search.random)


class ExhaustiveSampler(Sampler):
    """The whole space, shuffled so that a time budget leaves a fair sample."""

    def propose(self, search: SearchState) -> Iterator[str]:
        return search.space.shuffled(search.random)


@dataclass
class ListedSampler(Sampler):
    """Exactly the candidates that the user lists."""

    cells: Sequence[int | str]

    def propose(self, search: SearchState) -> Iterable[Proposal]:
        return self.cells


class EvolutionSampler(Sampler):
    """Regularised evolution (Real et al., 2019): a tournament's winner is mutated, and the oldest members die.

    The first generation is random. Only candidates that pass every stage join the population.
    """

    def __init__(self, generations: int, population: int) -> None:
        self.generations = generations
        self._population: deque[Trial] = deque(maxlen=population)
        self._strangers: Iterator[str] = iter(())

    def propose(self, search: SearchState) -> Iterator[str]:
        if search.rankings:
            self._population.extend(reversed(search.rankings[-1]))  # within a generation, the worst are the oldest
        else:
            self._strangers = search.space.shuffled(search.random)
        parents = rank(self._population, search.score)
        while child := (self._child(parents, search) if parents else None) or self._stranger(search):
            yield child

    def _child(self, parents: Sequence[Trial], search: SearchState) -> str | None:
        entrants = min(len(parents), max(2, round(len(parents) * _TOURNAMENT_SHARE)))
        parent: str | None = parents[search.random.choice(len(parents), entrants, replace=False).min()].arch
        for _ in range(_MUTATIONS):
            mutants, parent = search.space.mutations(parent, search.random) if parent else (), None
            for mutant in mutants:
                if mutant not in search.seen and search.admits(mutant):
                    return mutant
                parent = parent or mutant
        return None

    def _stranger(self, search: SearchState) -> str | None:
        is_listed = search.space.count is not None  # else the draws have no end, and may all be known
        return next((arch for arch in self._strangers if arch not in search.seen or not is_listed), None)


def random_pool(space_size: int, samples: int, seed: int) -> list[int]:
    """Return the numbers that the random sampler draws from a benchmark, each once.

    >>> random_pool(15_625, 3, seed=1)
    [13349, 235, 12172]
    """
    return list(dict.fromkeys(np.random.RandomState(seed).randint(0, space_size, samples).tolist()))


def portion(total: int, part: int, parts: int) -> int:
    """Return one part's share of a total that is divided as evenly as can be.

    >>> [portion(12, part, 5) for part in range(5)]
    [3, 3, 2, 2, 2]
    """
    return total // parts + (part < total % parts)
