"""The two rules for BatchNorm in the space `convnet`, beside L_S and the validation samples.

    python -m benchmarks.batch_norm --data-dir CIFAR --out results/batch-norm

Each candidate of a default search is trained once by that search's recipe, while both rules watch. The command
measures only what `--out` does not yet hold, and writes `trainings.csv` and `tables.md` there.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.suite.problems import TUNING, image_task
from gene_nas import Task, plan_search
from gene_nas.devices import reproducible
from gene_nas.evaluation.comparison_table import Table
from gene_nas.metrics.gene.metric import GeneMetric
from gene_nas.metrics.metric import Candidate, Training
from gene_nas.metrics.validation import evaluate_training
from gene_nas.spec.recipe import BATCH_NORM_RULES
from gene_nas.tasks.images.datasets import load_dataset
from gene_nas.tasks.seeding import CPU
from gene_nas.training.trainer import Trainer

_CANDIDATES, _TEST_SAMPLES, _CHUNK_SIZE = 12, 2000, 256
_WITH_WHOLE_PROBE = "CIFAR-10, 300"  # the task on which every sample of the probe gives gradients as well


def _drawn(name: str, size: int, side: int, data_dir: Path) -> Task:
    data = load_dataset(name, data_dir)
    order = np.random.default_rng(size).permutation(len(data))[: size + _TEST_SAMPLES]
    return image_task(*((data.images[part], data.labels[part]) for part in np.split(order, [size])), side)


TASKS: dict[str, Callable[[Path], Task]] = {
    "digits, 300": partial(_drawn, "digits", 300, 16),
    "digits, 1,000": partial(_drawn, "digits", 1000, 16),
    _WITH_WHOLE_PROBE: partial(_drawn, "cifar10", 300, 16),
    "CIFAR-10, 1,000": partial(_drawn, "cifar10", 1000, 16),
    "unbalanced photos, 780": lambda data_dir: TUNING["unbalanced photos"](data_dir).task,
    "CIFAR-10, 1,000 at 32 pixels": partial(_drawn, "cifar10", 1000, 32),
    "CIFAR-10, 3,000": partial(_drawn, "cifar10", 3000, 16),
}


class Watcher(GeneMetric):
    """Gene by the training's recipe with some changes, and the CPU time of its probes."""

    def __init__(self, **changes: Any) -> None:
        super().__init__(by_epoch=False)
        self.changes, self.seconds = changes, 0.0

    def start(self, training: Training) -> None:
        changed: Any = SimpleNamespace(**vars(training) | {"recipe": training.recipe.override(**self.changes)})
        super().start(changed)

    def before_step(self, training: Training) -> None:
        start = time.process_time()
        super().before_step(training)
        self.seconds += time.process_time() - start


def measure(name: str, data: Task) -> Iterator[dict[str, Any]]:
    """Yield a row for each candidate."""
    plan = plan_search("convnet", data, holdout=0, folds=1, workers=1, out=Path("runs", "unused"))
    space, task, recipe = plan.problem.space, plan.problem.task, plan.spec.recipe
    random = np.random.RandomState(0)
    for _ in range(_CANDIDATES):
        candidate = Candidate(space, arch := space.sample(random), task, recipe, recipe, 0, CPU)
        watchers = {rule: Watcher(probe_batch_norm=rule) for rule in BATCH_NORM_RULES}
        if name == _WITH_WHOLE_PROBE:
            whole = partial(Watcher, probe_gradients=recipe.probe_size)
            watchers |= {f"{rule}_whole": whole(probe_batch_norm=rule) for rule in BATCH_NORM_RULES}
        model, optimizer = candidate.initial(recipe)
        batches = task.batches(recipe, 0, torch.empty(0))
        trainer = Trainer(model, optimizer, candidate.loss_fn, batches, recipe, 0, list(watchers.values()))
        trainer.train_until(trainer.total_steps)
        row = {"task": name, "arch": arch, "train_loss": watchers["alone"].score().train_loss}
        row |= {f"u_{key}": watcher.score().u_sgd for key, watcher in watchers.items()}
        row |= {f"seconds_{rule}": watchers[rule].seconds for rule in BATCH_NORM_RULES}
        test = evaluate_training(trainer, task, data.test, _CHUNK_SIZE)
        row["validation_loss"] = evaluate_training(trainer, task, task.validation, _CHUNK_SIZE).loss
        yield row | {"test_loss": test.loss, "test_error": 100 * (1 - test.quality("accuracy"))}


def tables(trainings: pd.DataFrame) -> Iterator[Table]:
    genes = {f"Gene, {rule}": trainings["train_loss"] + 2 * trainings[f"u_{rule}"] for rule in BATCH_NORM_RULES}
    scores = genes | {"L_S": trainings["train_loss"], "validation loss": trainings["validation_loss"]}
    tasks = trainings.assign(**scores).groupby("task", sort=False)

    def by_task(figure: Callable[[pd.DataFrame, str], float]) -> list[dict[str, Any]]:
        table = pd.DataFrame({name: [figure(rows, name) for _, rows in tasks] for name in scores}, list(tasks.groups))
        table.loc["mean"] = table.mean()
        return table.reset_index(names="task").to_dict("records")

    def excess(truth: str, rows: pd.DataFrame, name: str) -> float:
        return rows[truth][rows[name].idxmin()] - rows[truth].min()

    note = f"Each task has {_CANDIDATES} candidates and one seed. Its number counts the validation samples too."
    correlations = by_task(lambda rows, name: rows[name].corr(rows["test_loss"], "spearman"))
    yield Table("Rank correlation with the test loss", f"Spearman's. Higher is better. {note}", correlations)
    note = "The chosen candidate's test loss, less the best one's. Lower is better."
    yield Table("Choosing a model", note, by_task(partial(excess, "test_loss")))
    yield Table("Choosing a model, in test error", "Points above the least.", by_task(partial(excess, "test_error")))
    ratios = {}
    for rule in BATCH_NORM_RULES:
        ratios[f"Gene over the test loss, {rule}"] = genes[f"Gene, {rule}"] / trainings["test_loss"]
        ratios[f"U_sgd over that of the whole probe, {rule}"] = trainings[f"u_{rule}"] / trainings[f"u_{rule}_whole"]
    ratios["CPU time of the probes, share over alone"] = trainings["seconds_share"] / trainings["seconds_alone"]
    rows = [{"ratio": name} | dict(ratios[name].agg(["min", "median", "max"])) for name in sorted(ratios)]
    note = f"Over the candidates. A search takes gradients of 32 samples; on {_WITH_WHOLE_PROBE}, all gave them too."
    yield Table("Ratios", note, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, help="The folder with CIFAR-10 and CIFAR-100.")
    parser.add_argument("--out", type=Path, default=Path("runs/batch-norm"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    path = arguments.out / "trainings.csv"
    for name, load in TASKS.items():
        stored = pd.read_csv(path) if path.exists() else pd.DataFrame({"task": []})
        if name not in set(stored["task"]):
            with reproducible(CPU, 1):
                rows = pd.DataFrame(measure(name, load(arguments.data_dir)))
            pd.concat([stored, rows]).to_csv(path, index=False, float_format="%.5g")
    text = "\n".join(["# BatchNorm in `convnet`\n", *(table.to_markdown() for table in tables(pd.read_csv(path)))])
    (arguments.out / "tables.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
