"""All that a full training needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch

from gene_nas.metrics.metric import Candidate
from gene_nas.models.forest import forests
from gene_nas.search.latency_sources import LatencySource
from gene_nas.spec import Resources, TrainingSpec
from gene_nas.spec.training import RECIPE_FIELDS
from gene_nas.storage.model_file import Member
from gene_nas.storage.run_folder import RunFolder
from gene_nas.storage.training_folder import TrainingFolder
from gene_nas.tasks.task import Task
from gene_nas.trial import Trial
from search_spaces import Space, TaskShape


@dataclass(frozen=True, kw_only=True)
class Finalists:
    """What a search hands over to the training of its winner.

    Attributes:
        trials: The winner, and then those that may be averaged with it, best first.
        limits: The most that the saved model may have of each measurement.
        latency_source: Gives the user's source of latencies, or None for this machine. It may run the user's code.
        folder: The run's folder, if the validation outputs that it keeps hold for this training.
        folds: Gives the tasks that those outputs are of.
    """

    trials: tuple[Trial, ...] = ()
    limits: Mapping[str, float] = field(default_factory=dict)
    latency_source: Callable[[], LatencySource | None] = lambda: None
    folder: RunFolder | None = None
    folds: Callable[[], Sequence[Task]] = tuple


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """A training's spec, with the space and the tasks that the spec names."""

    spec: TrainingSpec
    resources: Resources
    space: Space
    task: Task  # with the test samples set aside, and prepared as the search had it
    whole: Task  # before any split
    refit_task: Task | None  # all samples but a test set of the data's own, with a preparation fitted to them
    new_groups_task: Task | None  # on which a second training gives the figure for new groups
    bind: Callable[[TaskShape], Space]  # gives the space for inputs of another shape
    finalists: Finalists
    folder: TrainingFolder
    device: torch.device
    seen_by_search: bool  # whether the search that chose the model had the test samples
    baseline: tuple[str, str] | None = None  # a name and a frozen candidate, in place of the task's plain model

    def settings(self) -> dict[str, Any]:
        """Return what determines the weights. The user's own data and space may move: they are known by content."""
        spec = self.spec
        backbones = {"backbones": list(spec.backbones)} if spec.backbones else {}
        return backbones | {
            "space": spec.built_in_space,
            "arch": spec.arch,
            "dataset": None if spec.has_own_data else spec.dataset,
            "target": self.task.interface(spec.recipe).target,
            "columns": spec.columns,
            "plain_columns": spec.plain_columns,
            "holdout": spec.holdout,
            "group": spec.group,
            "time": spec.time,
            "time_as_input": spec.time_as_input,
            "new_groups": spec.new_groups,
            "join_copies": spec.join_copies,
            "seed": spec.seed,
            "ensemble": spec.ensemble,
            "trees": spec.trees,
            "refit": spec.refit,
            **{name: getattr(spec.recipe, name) for name in RECIPE_FIELDS},
        }

    @property
    def winner(self) -> Member:
        return Member(arch=self.spec.arch, seed=self.spec.seed)

    def candidate(self, member: Member) -> Candidate:
        recipe = self.spec.recipe
        space = forests(self.task.shape(recipe)) if member.is_forest else self.space
        return Candidate(space, member.arch, self.task, recipe, recipe, member.seed, self.device)

    def on(self, task: Task) -> Self:
        """Return the job with another split of its samples, whose inputs may have another width."""
        task = task.prepared(self.space.preparation(self.spec.arch)).with_threshold(self.task.threshold)
        shape = task.shape(self.spec.recipe)
        is_alike = shape == self.task.shape(self.spec.recipe)
        return replace(self, task=task, space=self.space if is_alike else self.bind(shape))

    def final(self, keeps_inputs: bool) -> Self:
        """Return the job whose model is saved. With `keeps_inputs`, its networks are as large as the search's."""
        if self.refit_task is None:
            return self
        if not keeps_inputs:
            return self.on(self.refit_task)
        return self.on(self.whole.split(0, fitted=self.task)) if self.spec.holdout else self
