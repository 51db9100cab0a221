"""Mean regret over pools resampled from a fixed sample of cells, and rank correlation over random cells."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from gene_nas.config import Strategy
from gene_nas.errors import UserError
from gene_nas.evaluation.benchmark.pools import Method, choose, resample, standard_error
from gene_nas.evaluation.benchmark.study import POOL_SIZE, Study, Table
from gene_nas.evaluation.regret import correlations
from gene_nas.scores import SCORES

_POOLS = 10_000
_TRAINED_MARGIN = 1.5  # times the finalists' share of the sample: one pool in twenty would reach further down
_INTERVAL = 1.96  # standard errors, for 95%


def regret(study: Study) -> Iterator[Table]:
    trainable = set(study.leaders(_TRAINED_MARGIN))
    screened = f" A pool's finalists, after its first, are among the screen's best {len(trainable)} of the sample."
    yield Table(
        "Regret",
        f"Means over {_POOLS:,} pools of {POOL_SIZE}, drawn from {len(study.sample):,} {study.half}-indexed cells, "
        f"with training seed {study.seed}.{screened * study.method.strategy.screens} The intervals are about 95%. They "
        "cover the sample of cells, and not the training seed.",
        _regrets(study, study.methods(), study.sample, trainable),
    )


def random_cells(study: Study) -> Iterator[Table]:
    cells, recipe = study.sample[: study.random_cells], study.method.recipe
    names = list(dict.fromkeys([study.method.strategy.score, "gene", *study.scores]))
    rows = _regrets(study, [Method(Strategy(score=name), recipe) for name in names], cells, None)
    for name, row in zip(names, rows, strict=True):
        row |= _correlations(study, name, cells)
    yield Table(
        "Random cells, with no stages",
        f"{len(cells)} {study.half}-indexed cells, each scored in full with seed {study.seed}. The correlations "
        f"include disconnected cells. Regret is the mean over pools of {min(POOL_SIZE, len(cells))} of them.",
        rows,
    )


def training_free(study: Study) -> Iterator[Table]:
    cells, own = study.sample[: study.random_cells], study.method.strategy
    names = dict.fromkeys([own.score, *[own.screen] * own.screens, *study.scores])
    rows = [{"score": name} | _correlations(study, name, cells) for name in names if not SCORES[name].needs_training]
    if not rows:
        raise UserError("training-free has no score to compare: name one that needs no training in --against")
    yield Table(
        "Rank correlation of the training-free scores",
        f"{len(cells)} {study.half}-indexed cells, disconnected ones included, with seed {study.seed}.",
        rows,
    )


def _correlations(study: Study, name: str, cells: Sequence[int]) -> dict[str, float | None]:
    accuracy = dict(zip(cells, study.accuracies(cells), strict=True))
    trials = study.laboratory.trials(cells, SCORES[name], study.method.recipe, study.seed).values()
    return correlations([trial for trial in trials if trial.status == "ok"], SCORES[name], accuracy)


def _regrets(
    study: Study, methods: Sequence[Method], cells: Sequence[int], trainable: Collection[int] | None
) -> list[dict[str, Any]]:
    pools = resample(cells, POOL_SIZE, _POOLS if len(cells) > POOL_SIZE else 1)
    best, rows, first = study.accuracies(pools).max(1), [], None
    for method in methods:
        choices = choose(study.laboratory, method, pools.tolist(), study.seed, trainable)
        regrets = best - study.accuracies(choices.selected)
        first = regrets if first is None else first
        rows.append(
            study.label(method.strategy)
            | {
                "regret": regrets.mean(),
                "interval": _INTERVAL * standard_error(pools, regrets),
                "above the first row": (regrets - first).mean(),
                "its interval": _INTERVAL * standard_error(pools, regrets - first),
                "core-seconds": round(choices.seconds.mean()),
            }
        )
    return rows
