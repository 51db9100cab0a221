import statistics
from itertools import islice

import numpy as np
import pytest
from torch import nn

from gene_nas.errors import UserError
from gene_nas.scores import SCORES
from gene_nas.search.engine import search
from gene_nas.search.named_samplers import named_sampler
from gene_nas.search.samplers import EvolutionSampler, SearchState
from gene_nas.spec import Resources
from search_spaces import NumberedSpace, Size
from tests.search.fakes import NearTarget, problem, settings


class Widths:
    """Another space: one hidden layer of 1 to 9 units."""

    name = "widths"

    def __len__(self):
        return 9

    def arch(self, index):
        return str(index + 1)

    def index(self, arch):
        return int(arch) - 1

    def build(self, arch, shape):
        layers = nn.Linear(48, int(arch)), nn.ReLU(), nn.Linear(int(arch), shape.classes)
        return nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), *layers)

    def size(self, arch, shape):
        return Size(*[(49 + shape.classes) * int(arch) + shape.classes] * 2)

    def neighbours(self, arch):
        return [str(width) for width in (int(arch) - 1, int(arch) + 1) if 1 <= width <= 9]

    def is_connected(self, arch):
        return True


@pytest.fixture
def run(digits, tmp_path):
    def run(seed, **strategy):
        out = tmp_path / f"{seed}-{strategy.get('sampler')}"
        return search(
            problem(digits), settings(100, seed, strategy=strategy), Resources(workers=1), out, make_runner=NearTarget
        )

    return run


def test_evolution_climbs_where_random_search_does_not(run):
    bred, drawn = (
        statistics.fmean(trial.gene for seed in range(3) for trial in run(seed, sampler=sampler).lines[-20:])
        for sampler in ("evolution", "random")
    )
    assert bred < drawn - 2


def test_evolution_proposes_new_cells_and_breeds_within_the_limits(run):
    lines = run(0, sampler="evolution", max_params=400_000).lines
    assert len({trial.index for trial in lines}) == len(lines) == 100
    assert "over_limit" in {trial.status for trial in lines[:20]}
    assert {trial.status for trial in lines[20:]} == {"ok"}


@pytest.mark.parametrize("sampler", ["random", "evolution", "exhaustive"])
def test_every_sampler_searches_another_space(digits, tmp_path, sampler):
    strategy = {"sampler": sampler, "screen": "logsynflow", "finalists": 4, "generations": 2, "halvings": 1}
    outcome = search(
        problem(digits, Widths()), settings(50, strategy=strategy, steps=4), Resources(workers=1), tmp_path
    )
    assert sorted(outcome.trials) == list(range(9))
    assert (outcome.finished, len(outcome.ranking()), outcome.summary()["failed"]) == (True, 2, 0)


def test_a_space_too_large_to_list_is_bred_but_not_exhausted():
    class Vast(Widths):
        def __len__(self):
            return 10**18

    vast = NumberedSpace(Vast())
    first = islice(
        EvolutionSampler(1, 5).propose(SearchState(vast, np.random.RandomState(0), SCORES["gene"], bool)), 10
    )
    assert len({arch for arch in first if 10**9 < int(arch) < 10**18}) == 10
    with pytest.raises(UserError, match="too many"):
        named_sampler(vast, settings(strategy={"sampler": "exhaustive"}))
