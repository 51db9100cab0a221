"""What the finalists, and any average of them, predict for validation samples that they were not trained on."""

from collections.abc import Sequence
from functools import cached_property
from itertools import cycle, islice
from statistics import fmean

import torch
from torch import nn

from gene_nas.metrics.validation import Evaluation, evaluate, plain_outputs
from gene_nas.models.average import mean_outputs
from gene_nas.models.forest import MOST_ROUNDS, forest_arch
from gene_nas.search.boosting import boost_while_it_helps
from gene_nas.search.members import MemberTrainer
from gene_nas.search.training_job import TrainingJob
from gene_nas.storage import validation_outputs
from gene_nas.storage.model_file import Member
from gene_nas.tasks.seeding import CPU
from gene_nas.tasks.sources import Pair
from gene_nas.tasks.splits import validation_share
from gene_nas.tasks.task import reference_tensor


class Validation:
    """The members' validation outputs: those that the run keeps, or else those of one more training of each."""

    def __init__(self, job: TrainingJob, trainer: MemberTrainer) -> None:
        self._job = job
        self._trainer = trainer
        self._trained: dict[str, list[Pair]] = {}

    def evaluation(self, members: Sequence[Member]) -> Evaluation | None:
        """Evaluate the members' average. None says that there are no validation samples, or no plain outputs."""
        parts = [self._outputs(members, place) for place in range(len(members))]
        shared = min(map(len, parts))  # a time budget may have cut some repeats
        if not shared:
            return None
        task = self._job.task
        recipe = self._job.spec.recipe
        interface = task.interface(recipe)
        outputs = [torch.cat([rows for rows, _ in each[:shared]]) for each in parts]
        targets = torch.cat([wanted for _, wanted in parts[0][:shared]])
        mean = mean_outputs(outputs, [member.weight for member in members], interface)
        return evaluate(nn.Identity(), [(mean, targets)], task.loss(recipe, CPU), interface)

    def forest(self) -> Member | None:
        """Return boosted trees of as many rounds as help on the validation rows, if there are any such rows."""
        if not self._forests:
            return None
        rounds = round(fmean(rounds for rounds, _ in self._forests))
        return Member(arch=forest_arch(rounds), seed=self._job.spec.seed, is_forest=True)

    @cached_property
    def _forests(self) -> list[tuple[int, Pair]]:
        """For each fold that the finalists have outputs of, the best number of rounds and its outputs."""
        tasks = self._job.finalists.folds() if self._kept else [self._validating_job.task]
        longest = Member(arch=forest_arch(MOST_ROUNDS), seed=self._job.spec.seed, is_forest=True)
        found = []
        for task in tasks:
            candidate = self._job.on(task).candidate(longest)
            forest = boost_while_it_helps(candidate)
            if forest is None:
                return []
            chunks = task.chunks(task.validation, candidate.recipe, reference_tensor(forest))
            outputs = plain_outputs(forest, chunks, candidate.loss_fn)
            assert outputs
            found.append((forest.rounds, outputs))
        return found

    def _outputs(self, members: Sequence[Member], place: int) -> list[Pair]:
        """Return a member's outputs with their targets, for each of the search's repeats."""
        if members[place].is_forest:
            of_each_fold = cycle(outputs for _, outputs in self._forests)
            return list(islice(of_each_fold, len(self._outputs(members, 0))))
        arch = members[place].arch
        if arch in self._kept:
            return self._kept[arch]
        if arch not in self._trained:
            self._trained[arch] = self._trained_outputs(members, place)
        return self._trained[arch]

    @cached_property
    def _kept(self) -> dict[str, list[Pair]]:
        """Those of the run, if it has them for all finalists. Others might be of other samples."""
        finalists = self._job.finalists
        if finalists.folder is None:
            return {}
        read = finalists.folder.read_outputs
        kept = {trial.arch: validation_outputs.from_bytes(read(trial.index)) for trial in finalists.trials}
        return kept if all(kept.values()) else {}

    def _trained_outputs(self, members: Sequence[Member], place: int) -> list[Pair]:
        job = self._validating_job
        if job.task.validation is None:
            return []
        candidate = self._trainer.member(job, members, place, "validation")
        chunks = job.task.chunks(job.task.validation, candidate.recipe, reference_tensor(candidate.model))
        outputs = plain_outputs(candidate.model, chunks, candidate.loss_fn)
        return [outputs] if outputs else []

    @cached_property
    def _validating_job(self) -> TrainingJob:
        job = self._job
        if job.task.validation:
            return job
        share = validation_share(len(job.whole.train))
        return job.on(job.whole.split(job.spec.holdout or 0, share, fitted=job.task))
