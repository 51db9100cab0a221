"""Several runs side by side. Only those that differ in their seeds or pools alone share a mean."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from gene_nas.evaluation.regret import BESTS, spread
from gene_nas.report.standing import Standing

_DRAWN = ("seed", "train_seed", "cells")


class Group(NamedTuple):
    runs: list[Standing]
    differences: dict[str, Any]  # its settings that another group lacks
    spreads: dict[str, dict[str, float]]  # of each figure that two runs or more have


def figures(run: Standing) -> dict[str, float]:
    """Those that the run has."""
    if not run.ranking:
        return {}
    best = run.ranking[0]
    found = {"score": run.scores.get(best.index), "parameters": best.parameters, "seconds": sum(run.seconds.values())}
    found |= {name: run.judgement[name] for name in BESTS} if run.judgement else {}
    return {name: value for name, value in found.items() if value is not None}


def groups(runs: Sequence[Standing]) -> list[Group]:
    alike: dict[tuple[tuple[str, Any], ...], list[Standing]] = {}
    for run in runs:
        alike.setdefault(tuple(_protocol(run).items()), []).append(run)
    return [
        Group(members, {name: value for name, value in key if any((name, value) not in other for other in alike)},
              _spreads(members))
        for key, members in alike.items()
    ]  # fmt: skip


def _protocol(run: Standing) -> dict[str, Any]:
    settings = asdict(run.record.settings)
    settings |= settings.pop("strategy") | settings.pop("recipe") | {"images": run.record.data_sha256[:8]}
    return {name: value for name, value in settings.items() if name not in _DRAWN}


def _spreads(runs: Sequence[Standing]) -> dict[str, dict[str, float]]:
    score, each = runs[0].score, [figures(run) for run in runs]
    bests = BESTS | {"parameters": min, "seconds": min}
    if not score.is_relative:
        bests["score"] = min if score.lower_is_better else max
    columns = {name: [found[name] for found in each if name in found] for name in bests}
    return {name: spread(values, bests[name]) for name, values in columns.items() if len(values) > 1}
