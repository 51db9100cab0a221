"""A cell's training as a worker sets it up, for benchmarks that watch it in their own way."""

from collections.abc import Sequence

from gene_nas import Metric
from gene_nas.search.worker import Worker
from gene_nas.spec import Recipe
from gene_nas.tasks.task import reference_tensor
from gene_nas.training.trainer import Trainer
from gene_nas.trial import Job


def trainer_for(worker: Worker, arch: str, recipe: Recipe, watchers: Sequence[Metric]) -> Trainer:
    """Return the training of a cell with seed 0, before its first step."""
    model, optimizer = worker.candidate(Job(0, arch, recipe, seed=0)).initial(recipe)
    batches = worker.task.batches(recipe, 0, reference_tensor(model))
    return Trainer(model, optimizer, None, batches, recipe, 0, watchers)
