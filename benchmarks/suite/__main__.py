"""Measure the suite, and write its tables. The same command resumes, or only writes the tables again.

python -m benchmarks.suite --data-dir DIR [--out results/own-problems] [--only TASK ...]

DIR holds CIFAR-100, and `letter` and `spoken-digits`, each a folder with a `data.npz`.

A task's candidates are drawn once, and the race is replayed under each score, on the same trainings with three seeds. A
candidate's true quality is the test metric of one full training. The best of such noisy figures is itself too high, so
even a perfect search would seem to lose something.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.suite.measure import Experiment
from benchmarks.suite.problems import TUNING, Problem
from benchmarks.suite.tables import SCORE_NAMES, SEEDS, markdown
from gene_nas.devices import describe
from gene_nas.search.result import RunState
from gene_nas.search.stages import plan_stages, run_stages
from gene_nas.storage.files import write_whole
from gene_nas.tasks.images.task import ImageTask
from gene_nas.tasks.seeding import CPU


class Measurements:
    """One task's results, each of which is measured once and stored with its CPU time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.stored: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {"seconds": 0}

    def get(self, name: str, measure: Callable[[], Any]) -> Any:
        if name not in self.stored:
            start = time.process_time()
            self.stored[name] = measure()
            self.stored["seconds"] = round(self.stored["seconds"] + time.process_time() - start, 1)
            write_whole(self._path, f"{json.dumps(self.stored, indent=1)}\n".encode())
            print(f"{self._path.stem}: {name}: {str(self.stored[name])[:100]}", flush=True)
        return self.stored[name]


def compare_scores(experiment: Experiment) -> dict[str, Any]:
    """Train every candidate through every stage once, and replay the race under each score."""
    run, _ = experiment.search(keeps_all=True)
    lines, strategy = {(line.stage, line.index): line for line in run.lines}, experiment.plan.settings.strategy
    candidates, winners = [t for t in run.trials.values() if t.status != "over_limit"], {}
    for name in SCORE_NAMES:
        replayed = strategy.override(score=experiment.problem.metric if name == "metric" else name)
        stages = plan_stages(replayed, run.settings.recipe.total_steps(len(experiment.searched.train)))
        ranking = run_stages(
            stages, candidates, strategy.finalists, lambda s, ts: [lines[s.number, t.index] for t in ts]
        )
        winners[name] = ranking[0].arch
    return {"winners": winners, "candidates": _candidates(run)}


def _candidates(run: RunState) -> list[str]:
    """Return those that the search trained."""
    return [trial.arch for trial in run.trials.values() if trial.steps]


def cell_search(problem: Problem, seed: int) -> dict[str, Any]:
    """Search NAS-Bench-201, and train its winner for as many epochs as `convnet`'s, at the size that was searched."""
    epochs = Experiment(problem, seed).recipe.epochs
    experiment = Experiment(problem, seed, space="nb201", max_params=None)
    run, seconds = experiment.search()
    start, searched = time.process_time(), run.settings.recipe
    points = experiment.truth(
        run.ranking()[0].arch, epochs=epochs, resolution=16, cells_per_stage=searched.cells_per_stage
    )
    return {"points": points, "seconds": round(seconds, 1), "training_seconds": round(time.process_time() - start, 1)}


def measure(name: str, load: Callable[[], Problem], results: Measurements) -> None:
    problem = cache(load)
    experiment = cache(lambda seed: Experiment(problem(), seed))
    results.get("about", lambda: _about(experiment(0)))
    results.get("baseline", lambda: experiment(0).baseline())
    archs = []
    for seed in SEEDS:
        found = results.get(f"search {seed}", lambda seed=seed: compare_scores(experiment(seed)))
        archs += [*found["winners"].values()]
    for arch in filter(None, dict.fromkeys([*archs, *found["candidates"]])):
        results.get(arch, lambda arch=arch: experiment(0).truth(arch))
    if results.stored["about"]["images"]:
        results.get("nb201", lambda: cell_search(problem(), 0))


def _about(experiment: Experiment) -> dict[str, Any]:
    task = experiment.final
    facts = {"samples": len(task.train), "test_samples": len(task.test), "metric": experiment.problem.metric}
    return facts | {"images": isinstance(task, ImageTask), "hardware": describe(CPU, 1).name}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("results/own-problems"))
    parser.add_argument("--only", nargs="*", choices=[*TUNING], help="measure only these tasks")
    options = parser.parse_args()
    torch.set_num_threads(1)
    options.out.mkdir(parents=True, exist_ok=True)
    tasks = TUNING
    files = {name: options.out / f"{name.lower().replace(' ', '-')}.json" for name in tasks}
    for name in tasks if options.only is None else options.only:
        measure(name, partial(tasks[name], options.data_dir), Measurements(files[name]))
    if options.only is None:
        stored = {name: Measurements(path).stored for name, path in files.items()}
        (options.out / "tables.md").write_text(markdown(stored), encoding="utf-8")


if __name__ == "__main__":
    main()
