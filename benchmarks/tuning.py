"""The tables behind the few numbers of `reuse-flow` and `reuse-flow-loss`, from the even halves of three benchmarks.

Each finalist is trained once, and its whole curve is stored. Any rule for choosing among them is then replayed.
"""

import argparse
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.bench import Table
from gene_nas.errors import UserError
from gene_nas.evaluation.benchmark.cache import TrialCache
from gene_nas.evaluation.benchmark.pools import resample
from gene_nas.evaluation.benchmark.sample import POOL_SIZE, shuffled_half
from gene_nas.evaluation.truth import load_truth
from gene_nas.metrics.metric import Candidate, Metric, Training
from gene_nas.planning.data import Loading, find_data
from gene_nas.planning.own_metrics import OwnMetrics
from gene_nas.planning.proxy import fitted_to_space
from gene_nas.planning.spaces import find_space
from gene_nas.scores import SCORES, Score
from gene_nas.search.ranking import merits, rank
from gene_nas.spec import Resources
from gene_nas.spec.presets import DEFAULT_PRESET, benchmarked_recipe, preset_strategy
from gene_nas.storage.score_folder import ScoreFolder
from gene_nas.trial import Trial

_SAMPLES = {"nb201": (1000, 44), "naap-440": (220, 18), "nas-bench-macro": (700, 16)}  # screened, and trained
_POOLS, _WINDOWS = 4000, 40
_DEFAULT = preset_strategy(DEFAULT_PRESET, score="reuse-flow-loss")
_SCREEN, _SCORE = SCORES[_DEFAULT.screen], SCORES[_DEFAULT.score]


class LossCurve(Metric):
    """The mean batch loss in each fortieth of a training."""

    name = "loss-curve"

    def start(self, training: Training) -> None:
        self._training = training

    def measure(self, candidate: Candidate) -> dict[str, float]:
        windows = np.array_split(self._training.losses, _WINDOWS)
        return {f"loss_{number}": round(float(each.mean()), 5) for number, each in enumerate(windows, start=1)}


class Sample(NamedTuple):
    """The screened networks of a benchmark, with their accuracies, and their trainings where they have one."""

    screened: list[Trial]
    accuracies: np.ndarray
    trained: list[Trial | None]

    @property
    def pools(self) -> np.ndarray:
        return resample(range(len(self.screened)), POOL_SIZE, _POOLS)

    def finalists(self, screen: Score, count: int) -> np.ndarray:
        """Return the places of each pool's best by the screen, best first."""
        pools = self.pools
        return np.take_along_axis(pools, np.argsort(-merits(self.screened, screen)[pools], axis=1)[:, :count], axis=1)

    def regret(self, kept: np.ndarray) -> str:
        """Return the mean regret of the best network that each pool kept."""
        return f"{(self.accuracies[self.pools].max(1) - self.accuracies[kept].max(1)).mean():.2f}"


def measure(name: str, options: argparse.Namespace, stack: ExitStack) -> dict[str, Sample]:
    """Return a space's sample, once for each data set that judges it. Whatever the folder lacks is measured."""
    source, curve = find_space(name), Score({LossCurve.name: -1}, trained=True)
    space, (screened, trained) = source.definition, _SAMPLES[name]
    folder = ScoreFolder(options.scores / name)
    stack.enter_context(folder.locked())
    load = partial(find_data("cifar10", options.data_dir).load, Loading(test=False))
    own = OwnMetrics({LossCurve.name: LossCurve()}, {LossCurve.name: curve})
    cache = TrialCache(folder, space, load, Resources(workers=options.workers), stack, own)
    recipe = fitted_to_space(benchmarked_recipe(DEFAULT_PRESET, "cifar10"), source.traits, 10)
    cells = shuffled_half(space, "even")[:screened]
    ranking = rank(cache.trials(cells, Score({**_SCREEN.weights, "meco": 1}), recipe, 0).values(), _SCREEN)
    networks = [space.index(getattr(space, "same_as", str)(trial.arch)) for trial in ranking]
    trainings = cache.trials(list(dict.fromkeys(networks))[:trained], curve, recipe, 0)
    samples = {}
    for dataset in ("cifar10", "cifar100") if name == "nb201" else ("cifar10",):
        truth = load_truth(options.tables / name / "table.csv", dataset, space, cells).accuracies
        accuracies = np.array([truth[trial.index] for trial in ranking])
        samples[f"{name}, {dataset}"] = Sample(ranking, accuracies, [trainings.get(each) for each in networks])
    return samples


def _loss(trial: Trial, window: int, u_sgd_weight: float) -> float:
    """Return the recent loss at the end of a window, with a multiple of U_sgd at that step."""
    losses = [trial.measures[f"loss_{number}"] for number in range(window - max(window // 4, 1) + 1, window + 1)]
    steps, u_sgd = ([point[name] for point in trial.curve] for name in ("step", "u_sgd"))
    return float(np.mean(np.array(losses)) + u_sgd_weight * np.interp(steps[-1] * window / _WINDOWS, steps, u_sgd))


def race(
    sample: Sample,
    weight: float = -_SCORE.weights["recent_loss"],
    margin: float = _SCORE.margins["recent_loss"],
    u_sgd_weight: float = 0,
    finalists: int = _DEFAULT.finalists,
    halvings: int = 0,
    base: Score = _SCREEN,
) -> str:
    """Return the regret of a rule for choosing among finalists. One that was not trained ranks last."""
    kept, values = sample.finalists(_SCREEN, finalists), merits(sample.screened, base)
    for left in reversed(range(halvings + 1)):
        losses = np.array([_loss(t, _WINDOWS >> left, u_sgd_weight) if t else math.nan for t in sample.trained])
        logarithms = np.log(losses)[kept]
        beyond_noise = np.maximum(logarithms, np.fmin.reduce(logarithms, axis=1, keepdims=True) + margin)
        order = np.argsort(weight * beyond_noise - values[kept], axis=1, kind="stable")
        kept = np.take_along_axis(kept, order[:, : math.ceil(kept.shape[1] / 2) if left else 1], axis=1)
    return sample.regret(kept)


def _changed(**weights: float) -> Score:
    return replace(_SCREEN, weights={name: each for name, each in {**_SCREEN.weights, **weights}.items() if each})


def _screen(screen: Score, count: int = 1) -> Callable[[Sample], str]:
    return lambda sample: sample.regret(sample.finalists(screen, count))


def tables(samples: Mapping[str, Sample]) -> Iterator[Table]:
    def table(title: str, rules: Sequence[tuple[str, Callable[[Sample], str]]]) -> Table:
        return Table(title, ["rule", *samples], [[name, *map(rule, samples.values())] for name, rule in rules])

    yield table(
        f"Regret of the screen in pools of {POOL_SIZE}",
        [
            *((f"`{name}`", _screen(SCORES[name])) for name in ("flops", "meco", "stable-flow", _DEFAULT.screen)),
            *((f"with reuse at weight {w}", _screen(_changed(macs=w, parameters=-w))) for w in (0, 1, 3)),
            *((f"with the gradient at weight {w}", _screen(_changed(gradient_norm=-w))) for w in (0, 0.25, 0.6)),
            ("with ln MeCo at weight 0.5", _screen(_changed(meco=0.5))),
            (f"the truly best of its first {_DEFAULT.finalists}", _screen(_SCREEN, _DEFAULT.finalists)),
        ],
    )
    yield table(
        "Regret after training the finalists",
        [
            (f"`{_DEFAULT.score}`", race),
            *((f"with the loss at weight {w}", partial(race, weight=w)) for w in (0, 3, 100)),
            *((f"with a margin of {m}", partial(race, margin=m)) for m in (0, 0.02, 0.08)),
            *((f"with {w} U_sgd added to the loss", partial(race, u_sgd_weight=w)) for w in (1, 2)),
            ("with ln MeCo at weight 0.5", partial(race, base=_changed(meco=0.5))),
            *(
                (f"{n} finalists, {h} halvings", partial(race, finalists=n, halvings=h))
                for n, h in ((3, 0), (8, 2), (12, 3))
            ),
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("--tables", type=Path, required=True, help="a folder with SPACE/table.csv for each space")
    parser.add_argument("--scores", type=Path, default=Path("results/tuning/scores"))
    parser.add_argument("--data-dir", type=Path, help="the folder that holds CIFAR-10, if anything must be measured")
    parser.add_argument("--workers", type=int)
    options, samples = parser.parse_args(), {}
    try:
        for name in _SAMPLES:
            with ExitStack() as stack:
                samples |= measure(name, options, stack)
    except UserError as error:
        parser.error(str(error))
    print(*tables(samples), sep="\n")


if __name__ == "__main__":
    main()
