"""Several runs side by side. Only those that differ in their seeds or pools alone share a mean."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gene_nas.evaluation.regret import BESTS, spread
from gene_nas.report.view import RunView

_DRAWN = ("seed", "train_seed", "cells")


class Group(NamedTuple):
    """Runs of the same settings."""

    runs: list[RunView]
    differences: dict[str, Any]  # its settings that another group lacks
    spreads: dict[str, dict[str, float]]  # of each figure that two runs or more have


def figures(run: RunView) -> dict[str, float]:
    """Return the figures that are compared between runs, as far as this one has them."""
    if not run.ranking():
        return {}
    best = run.ranking()[0]
    values = {"score": best.score, "parameters": best.parameters, "seconds": sum(run.seconds.values())}
    if run.judgement:
        values |= {name: run.judgement[name] for name in BESTS}
    return {name: value for name, value in values.items() if value is not None}


def groups(runs: Sequence[RunView]) -> list[Group]:
    """Sort the runs into groups of the same settings."""
    alike: dict[tuple[tuple[str, Any], ...], list[RunView]] = {}
    for run in runs:
        alike.setdefault(tuple(_protocol(run).items()), []).append(run)
    return [
        Group(members, {name: value for name, value in key if any((name, value) not in other for other in alike)},
              _spreads(members))
        for key, members in alike.items()
    ]  # fmt: skip


def _protocol(run: RunView) -> dict[str, Any]:
    settings = run.settings.flattened() | {"data": run.record.data_sha256[:8]}
    return {
        name: str(value) if isinstance(value, dict) else value for name, value in settings.items() if name not in _DRAWN
    }


def _spreads(runs: Sequence[RunView]) -> dict[str, dict[str, float]]:
    score, each = runs[0].score, [figures(run) for run in runs]
    bests = BESTS | {"parameters": min, "seconds": min}
    if not score.is_relative:
        bests["score"] = min if score.sign < 0 else max
    columns = {name: [own[name] for own in each if name in own] for name in bests}
    return {name: spread(values, bests[name]) for name, values in columns.items() if len(values) > 1}
