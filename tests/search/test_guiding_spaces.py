"""What a space can tell the engine: its ladders of sizes, its finalists, and how long each candidate trains."""

from dataclasses import replace
from itertools import product

import pytest
import torch
from torch import nn

from gene_nas import run_search
from gene_nas.search.ladders import check_by_bisection
from gene_nas.trial import Trial
from search_spaces import NamedModels, Rung


class Grid(NamedModels):
    def __init__(self):
        super().__init__({f"{a} {b}": None for a, b in product(range(1, 8), range(1, 5))} | {"loner": None})

    def rung(self, arch):
        return None if arch == "loner" else Rung("grid", tuple(map(int, arch.split())))


@pytest.mark.parametrize(("limit", "most_measured"), [(0, 2), (6, 12), (15, 12), (100, 10)])
def test_bisection_gives_what_measuring_all_would(limit, most_measured):
    space = Grid()
    candidates = [Trial(index=index, arch=space.arch(index), status="ok") for index in range(space.count)]
    measured = []

    def check(trials):
        measured.extend(trials)
        sizes = (space.rung(trial.arch).sizes if space.rung(trial.arch) else (2, 2) for trial in trials)
        statuses = ("ok" if a * b <= limit else "over_limit" for a, b in sizes)
        return [replace(trial, status=status) for trial, status in zip(trials, statuses, strict=True)]

    settled = sorted(check_by_bisection(space, candidates, check), key=lambda trial: trial.index)
    assert len(measured) <= most_measured
    assert settled == check(candidates)


class Twins(NamedModels):
    """Sends on the screen's best, with a twin that was not screened and that is not trained."""

    def __init__(self):
        super().__init__({"narrow": self.narrow, "wide": self.wide, "wide twin": self.wide})

    def narrow(self, outputs):
        return nn.Linear(4, outputs)

    def wide(self, outputs):
        return nn.Sequential(nn.Linear(4, 8), nn.Linear(8, outputs))

    def finalists(self, ranking, places, validation_samples):
        return [ranking[0], f"{ranking[0]} twin"]

    def relative_length(self, arch):
        return 0 if arch.endswith("twin") else 0.5


def test_a_space_chooses_its_finalists_and_their_lengths(tmp_path):
    inputs = torch.randn(200, 4)
    flags = {"cells": ["narrow", "wide"], "samples": 2, "screen": "params", "steps": 40, "workers": 1, "out": tmp_path}
    result = run_search(Twins(), (inputs, (inputs[:, 0] > 0).long()), **flags)
    assert [(trial.arch, trial.steps) for trial in result] == [("wide", 20), ("wide twin", 0)]
    assert result[0].gene is not None
    assert result[1].gene is None
    assert list(run_search(Twins(), (inputs, (inputs[:, 0] > 0).long()), **flags)) == list(result)
