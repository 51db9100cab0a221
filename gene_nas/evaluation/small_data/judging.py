"""How well an estimate chooses in one search."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from gene_nas.evaluation.small_data.curves import Search
from gene_nas.evaluation.small_data.datasets import DATASETS
from gene_nas.evaluation.small_data.estimates import Estimate, Trainings


def judge(estimate: Estimate, trainings: Trainings) -> dict[str, float]:
    """Return the four figures of an estimate. Each excess is over the best that training on all the samples reached.

    - `spearman`: its rank correlation with the test loss, over the fully trained candidates.
    - `excess`: the test loss of the candidate that it chooses, less the best candidate's.
    - `error`: the same in test error, in points. It is NaN for a regression.
    - `stopping`: a candidate's test loss where the estimate is least, less its least test loss; the mean over them.
    """
    values, best = estimate.values(trainings), trainings.whole
    given = best if estimate.retrains else trainings.part
    losses, chosen = given["test_loss"], values[:, -1].argmin()
    stopped = losses[np.arange(len(losses)), values.argmin(1)]
    return {
        "spearman": np.corrcoef(rankdata(values[:, -1]), rankdata(losses[:, -1]))[0, 1],
        "excess": losses[chosen, -1] - best["test_loss"][:, -1].min(),
        "error": 100 * (given["test_error"][chosen, -1] - best["test_error"][:, -1].min()),
        "stopping": np.mean(stopped - best["test_loss"].min(1)),
    }


def judge_all(searches: Mapping[Search, Trainings], estimates: Mapping[str, Estimate]) -> pd.DataFrame:
    """Return a row for each search and estimate, with the kind of its task and whether that is one that tunes."""
    return pd.DataFrame(
        describe(search) | {"estimate": name} | judge(estimate, trainings)
        for search, trainings in searches.items()
        for name, estimate in estimates.items()
    )


def describe(search: Search) -> dict[str, object]:
    """Return the columns by which searches are grouped."""
    return search._asdict() | {"kind": DATASETS[search.task].kind, "tunes": DATASETS[search.task].tunes}
