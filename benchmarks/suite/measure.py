"""The suite's measurements: the search, every candidate trained in full, and the baseline."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.suite.problems import Problem
from gene_nas import plan_search
from gene_nas.errors import DivergedError
from gene_nas.metrics.metric import Candidate
from gene_nas.metrics.validation import evaluate_training
from gene_nas.search.result import RunState
from gene_nas.spec import Recipe
from gene_nas.tasks.seeding import CPU
from gene_nas.tasks.task import Task
from gene_nas.training.baselines import CONSTANT, assess_baselines
from gene_nas.training.trainer import Trainer

_CHUNK_SIZE = 256


class Experiment:
    """One problem under one training seed. The candidates are those of the seed 0, so their truth is shared."""

    def __init__(self, problem: Problem, seed: int, **options: Any) -> None:
        self.problem, self.seed = problem, seed
        given = {"space": problem.space, "dataset": problem.task, "holdout": 0, "train_seed": seed, "workers": 1}
        given |= {"folds": 1}
        with tempfile.TemporaryDirectory() as unused:
            self.plan = plan_search(**given | problem.options | options, out=unused)
        self.searched, self.recipe = self.plan.problem.task, self.plan.spec.final_recipe or Recipe()
        self.final = problem.task.split(0, fitted=self.searched)

    def search(self, keeps_all: bool = False) -> tuple[RunState, float]:
        """Run the search, and return it with its CPU time. With `keeps_all`, no halving stops a candidate."""
        settings = self.plan.spec
        strategy = replace(settings.strategy, metric=self.problem.metric)
        strategy = replace(strategy, fewest_survivors=settings.samples) if keeps_all else strategy
        with tempfile.TemporaryDirectory() as out:
            plan, start = (
                replace(self.plan, spec=replace(settings, strategy=strategy), out=Path(out)),
                time.process_time(),
            )
            return plan.run_watched(lambda trials, _: trials), time.process_time() - start

    def points(self, value: float) -> float:
        """Return a test metric in points of which more is better: a percentage, or that of the variance explained."""
        if self.problem.metric != "rmse":
            return 100 * value
        return 100 * (1 - value**2 / float(np.var(self.final.own_targets(self.final.test))))

    def truth(self, arch: str, **changes: Any) -> float | None:
        """Return the test points of a candidate that is trained as `train_model` would, or None if it diverges."""
        trainer = self._trainer(arch, self.final, self.recipe.override(**changes), 0)
        try:
            trainer.train_until(trainer.total_steps)
        except DivergedError:
            return None
        evaluation = evaluate_training(trainer, self.final, self.final.test, _CHUNK_SIZE)
        return self.points(evaluation.quality(self.problem.metric))

    def baseline(self) -> float | None:
        """Return the test points of the plain model, if this kind of data has one."""
        assessed = assess_baselines(self.final, self.final.test, self.problem.metric, self.recipe, 0, CPU)
        return next((self.points(each["value"]) for name, each in assessed.items() if name != CONSTANT), None)

    def _trainer(self, arch: str, task: Task, recipe: Recipe, seed: int) -> Trainer:
        candidate = Candidate(self.plan.problem.space, arch, task, recipe, recipe, seed, CPU)
        model, optimizer = candidate.initial(recipe)
        return Trainer(model, optimizer, candidate.loss_fn, task.batches(recipe, seed, torch.empty(0)), recipe, seed)
