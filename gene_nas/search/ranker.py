"""The only place where candidates are compared."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

import numpy as np
import scipy  # its `stats` loads on first use, which takes over a second

from gene_nas.criteria import Criterion
from gene_nas.trial import Trial


def merits(trials: Sequence[Trial], criterion: Criterion) -> np.ndarray:
    """Higher is better. A missing measurement is the worst of its kind, as is a zero under a logarithm."""
    total = np.zeros(len(trials))
    for name, weight in criterion.weights.items():
        term = np.array([trial.value(name) for trial in trials], dtype=float)
        if criterion.over == "logarithms":
            term = np.log(np.where(term > 0, term, math.nan))
        term = np.where(np.isnan(term), -math.inf, np.sign(weight) * term)
        if criterion.over in ("ranks", "log ranks"):
            term = scipy.stats.rankdata(term) / len(term)
        total += abs(weight) * (np.log(term) if criterion.over == "log ranks" else term)
    return total


def rank(trials: Iterable[Trial], criterion: Criterion, status: str = "ok") -> list[Trial]:
    """The trials of this status, best first. A disconnected cell is left out: it learns nothing, at a tiny U_sgd."""
    eligible = sorted((t for t in trials if t.status == status and t.connected), key=lambda trial: trial.index)
    return [eligible[place] for place in np.argsort(-merits(eligible, criterion), kind="stable")]


def front(ranking: Iterable[Trial], size: str) -> list[Trial]:
    """Those that are smaller, in `parameters` or `macs`, than all that rank above them."""
    found: list[Trial] = []
    for trial in ranking:
        if not found or getattr(trial, size) < getattr(found[-1], size):
            found.append(trial)
    return found


def at_epoch(trial: Trial, epoch: int) -> Trial:
    """The trial with the Gene that it had after that epoch, counted from 1."""
    return replace(trial, **asdict(trial.epochs[epoch - 1]), repeats=()) if trial.status == "ok" else trial
