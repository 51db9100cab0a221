"""Training the networks of a model one after the other, each with a checkpoint of its own."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gene_nas.errors import DivergedError, UserError
from gene_nas.metrics.metric import Candidate
from gene_nas.models.average import averaged_network
from gene_nas.search.boosting import boost
from gene_nas.search.training_job import TrainingJob
from gene_nas.search.training_resume import checkpointed_steps, load_checkpoint
from gene_nas.storage.model_file import Member
from gene_nas.tasks.task import reference_tensor
from gene_nas.training.fidelity import require_trained_function
from gene_nas.training.judging import MOST_CURVE_SAMPLES, ValidationCurve, full_length
from gene_nas.training.trainer import Trainer
from gene_nas.training.transfer import fit_to_task

Purpose = Literal["validation", "main", "new-groups", "refit"]

_TUNING_CURVE_SAMPLES = 200  # a backbone is slow


@dataclass(frozen=True)
class MemberProgress:
    """One network's training, about to run: it is the one at `place`, counted from 0, of so many `members`.

    Attributes:
        purpose: The main training is the one that is tested. A refit follows it, on all samples.
        curve: Only the winner's main training has one.
    """

    purpose: Purpose
    place: int
    members: int
    is_tested: bool
    trainer: Trainer
    curve: ValidationCurve | None


Watcher = Callable[[MemberProgress, Iterator[None]], None]


class MemberTrainer:
    """Trains members to their end, or loads them from their checkpoints. `watch(progress, steps)` runs the steps.

    Attributes:
        winner: The winner's main training, once that has begun.
        seconds: The time of all steps so far.
    """

    winner: MemberProgress

    def __init__(self, watch: Watcher) -> None:
        self._watch = watch
        self.seconds = 0.0

    def model(self, job: TrainingJob, members: Sequence[Member], purpose: Purpose) -> Candidate:
        """Return the winner's candidate, whose trained model is the average of the members."""
        networks = [self.member(job, members, place, purpose).model for place in range(len(members))]
        weights = [member.weight for member in members]
        network = averaged_network(networks, weights, job.task.interface(job.spec.recipe))
        return replace(job.candidate(members[0]), trained=network)

    def member(self, job: TrainingJob, members: Sequence[Member], place: int, purpose: Purpose) -> Candidate:
        """Return one of the members, trained on the job's task."""
        candidate = job.candidate(members[place])
        if members[place].is_forest:
            return self._boosted(candidate)
        task = candidate.task
        recipe = candidate.recipe
        is_winner = purpose == "main" and place == 0
        curve = _curve(job) if is_winner else None
        network, optimizer = candidate.initial(recipe)
        batches = task.batches(recipe, candidate.seed, reference_tensor(network))
        watchers = [curve] if curve else []
        length = full_length(candidate)
        trainer = Trainer(network, optimizer, candidate.loss_fn, batches, recipe, candidate.seed, watchers, length)
        networks = sum(not member.is_forest for member in members)
        progress = MemberProgress(purpose, place, networks, bool(task.test), trainer, curve)
        if is_winner:
            self.winner = progress

        checkpoint = job.folder.checkpoint if is_winner else job.folder.further_checkpoint(f"{purpose}-{place}")
        load_checkpoint(trainer, checkpoint)
        if not trainer.step:
            fit_to_task(candidate, network)
        try:
            self._watch(progress, checkpointed_steps(trainer, checkpoint))
        except DivergedError as error:
            if place == 0:
                raise
            raise UserError(f"in finalist {place + 1}, {error}: give `ensemble` {place}, and a new `out`") from error
        require_trained_function(network, task.example(recipe, reference_tensor(network))[0])
        self.seconds += trainer.seconds
        return replace(candidate, trained=network)

    def _boosted(self, candidate: Candidate) -> Candidate:
        start = time.perf_counter()
        forest = boost(candidate).to(candidate.device)
        self.seconds += time.perf_counter() - start
        return replace(candidate, trained=forest)


def _curve(job: TrainingJob) -> ValidationCurve:
    most_samples = _TUNING_CURVE_SAMPLES if job.space.fine_tunes else MOST_CURVE_SAMPLES
    return ValidationCurve(job.task, job.spec.metric, most_samples)
