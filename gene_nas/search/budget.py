"""Fitting the length of a search's training to its time budget."""

import statistics
import time
from dataclasses import replace
from itertools import count, pairwise

import numpy as np

from gene_nas.executors.protocol import Executor
from gene_nas.metrics.metric import Candidate, Metric, Training
from gene_nas.search.problem import Problem
from gene_nas.search.stages import plan_stages
from gene_nas.spec import SearchSpec
from gene_nas.trial import Trial

_TIMED_CANDIDATES, _TIMED_STEPS = 4, 4
_TRAINING_SHARE = 0.6  # of the time that is left: the rest is for probes, validation and the baselines
_FEWEST_FIRST_STEPS = 10


class StepTime(Metric):
    """The median time of a training step, in seconds."""

    name = "step_seconds"

    def start(self, training: Training) -> None:
        self._times = [0.0]

    def after_step(self, training: Training) -> None:
        self._times.append(training.seconds)

    def measure(self, candidate: Candidate) -> float:
        return statistics.median(after - before for before, after in pairwise(self._times))


def fit_to_budget(problem: Problem, settings: SearchSpec, executor: Executor, deadline: float) -> SearchSpec:
    """Return the settings with as many steps as let every stage finish by the deadline, and no more than they have.

    A few candidates are timed for a few steps. The length is stored with the run, so a resume keeps it.
    """
    space, strategy, random = problem.space, settings.strategy, np.random.RandomState(settings.seed)
    listed = [space.canonical(cell) for cell in settings.cells[:_TIMED_CANDIDATES]]
    archs = listed or space.unpruned((space.sample(random) for _ in count()), _TIMED_CANDIDATES)
    brief = replace(settings, recipe=settings.recipe.override(steps=_TIMED_STEPS, precision="float32", probe_size=4))
    jobs = (
        problem.job(brief, Trial(index=place, arch=arch, status="ok"), (), None) for place, arch in enumerate(archs)
    )
    trials = executor.run(replace(job, metrics=(StepTime(),), quality=None, takes_fingerprint=False) for job in jobs)
    if not (seconds := [each for trial in trials if (each := trial.value(StepTime.name))]):
        return settings
    steps, entrants, work = settings.recipe.total_steps(len(problem.task.train)), settings.samples, 0
    for stage in plan_stages(strategy, steps):
        work += entrants * (stage.stop - stage.start)
        entrants = min(entrants, stage.survivors(entrants, strategy.finalists))
    available = _TRAINING_SHARE * (deadline - time.monotonic()) * len(executor.workers)
    share = min(available / (max(work, 1) * statistics.fmean(seconds)), 1)
    fitted = min(max(round(share * steps), _FEWEST_FIRST_STEPS * 2**strategy.halvings), steps)
    warmup_steps = settings.recipe.warmup_steps * fitted // steps
    return replace(settings, recipe=settings.recipe.override(steps=fitted, warmup_steps=warmup_steps))
