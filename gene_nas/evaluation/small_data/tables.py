"""The benchmark's tables."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gene_nas.evaluation.comparison_table import Table
from gene_nas.evaluation.small_data.curves import LEARNING_RATES, USUAL_OPTIMIZERS, Search
from gene_nas.evaluation.small_data.estimates import (
    CEILING,
    ESTIMATES,
    GENE,
    GENES,
    HELD_OUT,
    MAIN,
    TRAIN_LOSS,
    Estimate,
    Trainings,
    gene,
    under,
)
from gene_nas.evaluation.small_data.judging import describe, judge_all
from gene_nas.evaluation.small_data.networks import DESIGNS
from gene_nas.metrics.gene.optimizers import PAPER_MOMENTUM
from gene_nas.metrics.intervals import mean_interval

_USUAL = f"optimizer in {list(USUAL_OPTIMIZERS)}"
_TABLES, _OTHERS = "not tunes and kind == 'table'", f"not tunes and {_USUAL}"
_GROUPS = {
    "tables, SGD": f"{_TABLES} and optimizer == 'sgd'",
    "tables, AdamW": f"{_TABLES} and optimizer == 'adamw'",
    "tables, 300 or fewer": f"{_TABLES} and {_USUAL} and size <= 300",
    "tables, 1,000 or more": f"{_TABLES} and {_USUAL} and size > 300",
    "tables, SGD without momentum": f"{_TABLES} and optimizer == 'plain-sgd'",
    "tables, AdamW at high rates": f"{_TABLES} and optimizer == 'fast-adamw'",
    "text": f"{_OTHERS} and kind == 'text'",
    "images": f"{_OTHERS} and kind == 'image'",
    "all, 300 or fewer": f"{_OTHERS} and size <= 300",
    "all": _OTHERS,
    "all, under all four optimisers": "not tunes",
    "tuning tables": f"tunes and kind == 'table' and {_USUAL}",
    "tuning audio": "tunes and kind == 'audio'",
}
_SCOPE = (
    "Means over searches. A row holds SGD and AdamW, and tasks that were not tuned on, unless it says otherwise. "
    "`alone` and `share` are the rules for BatchNorm. Momentum Gene has the default, and other variants `alone`."
)
_FIGURES = {
    "spearman": ("Rank correlation with the test loss", "Spearman's, over the candidates. Higher is better."),
    "excess": ("Choosing a model", "The chosen candidate's test loss, less the best one's. Lower is better."),
    "error": ("Choosing a model, in test error", "Points above the least error. Regression is left out."),
    "stopping": ("Choosing when to stop", "The test loss at the chosen step, less that at the best step."),
}
_ADAM_FACTORS = (0.01, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 1.0)
_FEWEST_DRAWS = 4  # for an interval


def make_tables(searches: Mapping[Search, Trainings]) -> list[Table]:
    """Return every table for which these searches give a row."""
    judged = judge_all(searches, ESTIMATES)
    tables = [
        _by_kind(judged),
        *(_by_group(judged, figure) for figure in _FIGURES),
        *(_differences(judged, figure, rival) for figure in ("excess", "stopping") for rival in (HELD_OUT, GENE)),
        *(_by_task(judged, figure) for figure in ("spearman", "excess", "stopping")),
        _multipliers(searches),
        _adam_factors(searches),
    ]
    return [table for table in tables if table.rows]


def _by_kind(judged: pd.DataFrame) -> Table:
    rows = []
    for kind, each in judged.query(_USUAL).groupby("kind", sort=False):
        means = each.groupby("estimate")[["spearman", "excess"]].mean()
        rows.append(
            {"data": kind, "searches": len(each) // len(ESTIMATES)}
            | {f"{figure}: {name}": means[figure][name] for figure in means for name in (*GENES, TRAIN_LOSS, HELD_OUT)}
        )
    note = (
        "The rank correlation with the test loss, and the chosen candidate's test loss less the best one's. Means over "
        "the searches under SGD and AdamW, of all tasks. Both rules watched the same trainings."
    )
    return Table("The two rules for BatchNorm", note, rows)


def _groups(judged: pd.DataFrame, figure: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each group that has searches, with a row for each search and a column for each estimate."""
    for name, condition in _GROUPS.items():
        if len(rows := judged.query(condition).dropna(subset=figure)):
            yield name, rows.pivot(index=list(Search._fields), columns="estimate", values=figure)


def _by_group(judged: pd.DataFrame, figure: str) -> Table:
    title, note = _FIGURES[figure]
    rows = [
        {"group": name, "searches": len(values)} | values[list(ESTIMATES)].mean().to_dict()
        for name, values in _groups(judged, figure)
    ]
    return Table(title, f"{note} {_SCOPE}", rows)


def _differences(judged: pd.DataFrame, figure: str, rival: str) -> Table:
    rows = []
    for name, values in _groups(judged, figure):
        draws = values.sub(values[rival], axis=0).groupby(["task", "size", "split"]).mean()
        if len(draws) >= _FEWEST_DRAWS:
            others = (other for other in ESTIMATES if other not in (rival, TRAIN_LOSS, CEILING))
            rows.append({"group": name} | {other: _with_interval(draws[other].to_numpy()) for other in others})
    note = (
        f"The test loss of a choice, less that of the choice by {rival}. Below zero is better. The 95% interval is "
        "a bootstrap over the draws of samples, which count alike. It does not cover the choice of tasks."
    )
    return Table(f"{_FIGURES[figure][0]}, against {rival}", note, rows)


def _with_interval(differences: np.ndarray) -> str:
    low, high = mean_interval(differences)
    return f"{differences.mean():z.3f} ({low:z.3f} to {high:z.3f})"


def _by_task(judged: pd.DataFrame, figure: str) -> Table:
    rows = []
    for (task, size, tunes), each in judged.query(_USUAL).groupby(["task", "size", "tunes"], sort=False):
        means = each.groupby(["optimizer", "estimate"])[figure].mean()
        rows.append(
            {"task": f"{task} (tuning)" if tunes else task, "samples": int(size), "draws": each["split"].nunique()}
            | {f"{name}, {kind}": float(means[kind, name]) for kind in USUAL_OPTIMIZERS for name in MAIN}
        )
    title, note = _FIGURES[figure]
    return Table(f"{title}, by task", note, rows)


def _multipliers(searches: Mapping[Search, Trainings]) -> Table:
    ends = pd.concat(pd.DataFrame(describe(search) | _ratios(trainings)) for search, trainings in searches.items())
    rows = []
    for (tunes, kind), group in ends.groupby(["tunes", "kind"], sort=False):
        for optimizer in LEARNING_RATES:
            if len(each := group[group["optimizer"] == optimizer]):
                medians = each.groupby("norm")[["gap / U_sgd", "fall / descent"]].median()
                rows.append(
                    {"data": f"{kind} (tuning)" if tunes else kind, "optimiser": optimizer}
                    | {f"{ratio}, {norm}": value for (ratio, norm), value in medians.unstack().items()}
                    | {"diverged": len(DESIGNS) * len(each.groupby(["task", "size", "split"])) - len(each)}
                )
    note = (
        "Medians over the fully trained candidates, with and without BatchNorm, under the default rule. The gap is "
        "the test loss less L_S. The fall of L_S equals the descent, the sum of h a, if the moments and the "
        "length h of the steps describe the training. Candidates that diverged are in no table."
    )
    return Table("The size of the gap", note, rows)


def _ratios(trainings: Trainings) -> dict[str, Any]:
    end = {name: values[:, -1] for name, values in under(trainings.whole).items()}
    return {
        "norm": ["BatchNorm" if DESIGNS[each].norm == "batch" else "others" for each in trainings.candidates],
        "gap / U_sgd": (end["test_loss"] - end["train_loss"]) / end["u_sgd"],
        "fall / descent": (trainings.whole["train_loss"][:, 0] - end["train_loss"]) / end["descent"],
    }


def _adam_factors(searches: Mapping[Search, Trainings]) -> Table:
    def scaled(factor: float, trainings: Trainings) -> np.ndarray:
        return gene(under(trainings.whole), factor / (1 - PAPER_MOMENTUM))

    judged = judge_all(searches, {f"{factor:g}": Estimate(partial(scaled, factor)) for factor in _ADAM_FACTORS})
    judged = judged.query("tunes and kind == 'table' and optimizer in ['adamw', 'fast-adamw']")
    rows = [
        {"factor": factor}
        | {
            f"{figure}, {optimizer}": float(each[figure].mean())
            for optimizer, each in group.groupby("optimizer")
            for figure in ("spearman", "excess", "stopping")
        }
        for factor, group in judged.groupby("estimate", sort=False)
    ]
    note = f"Gene on the tuning tables, if U_sgd under AdamW had another factor than its {1 - PAPER_MOMENTUM:.1f}."
    return Table("The factor under AdamW", note, rows)
