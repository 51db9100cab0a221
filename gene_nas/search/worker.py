"""The worker, which turns a job into a trial."""

import copy
import gc
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from statistics import fmean
from typing import Any

import torch

from gene_nas.devices import backend_of, describe, is_broken, is_gpu_full, reproducible, require_working, resolve_device
from gene_nas.errors import DivergedError, UnmeasurableError, UserError
from gene_nas.metrics.frozen import SEARCHED_SAMPLES
from gene_nas.metrics.gene.metric import GeneMetric
from gene_nas.metrics.metric import Candidate, Metric
from gene_nas.metrics.size import count_size
from gene_nas.metrics.validation import beats, evaluate, plain_outputs, probe_constant_loss
from gene_nas.scores import GENE_PARTS, QUALITIES, validation_name
from gene_nas.spec import Recipe
from gene_nas.storage import checkpoints, validation_outputs
from gene_nas.tasks.seeding import seeded
from gene_nas.tasks.task import Task, reference_tensor
from gene_nas.training.baselines import assess_baselines
from gene_nas.training.fingerprint import take_fingerprint
from gene_nas.training.threshold import at_best_threshold
from gene_nas.training.trainer import Trainer
from gene_nas.training.transfer import fit_to_task
from gene_nas.trial import Failure, Job, Trial
from search_spaces import Space

_DIVERGED_LOSS = 10  # times that of guessing: BatchNorm can keep a run that has blown up finite
_EVALUATED_AT_ONCE = 256


def unmeasured(space: Space, index: int, arch: str, outputs: int, final_recipe: Recipe | None) -> Trial:
    """Return what the space knows of a candidate without building it. The size is that of the network to be shipped."""
    trial = Trial(index=index, arch=arch, status="ok")
    try:
        parameters, macs = space.size(arch, (final_recipe or Recipe()).network_shape(outputs)) or (None, None)
        return replace(
            trial, params=space.params(arch), connected=space.is_connected(arch), parameters=parameters, macs=macs
        )
    except Exception as error:  # the user's space can raise anything
        return _failed(trial, error)


def loss_measures(losses: Sequence[float]) -> dict[str, float | None]:
    """Return the sum of a training's batch losses, and the mean of their last quarter.

    Within the first epoch each batch is new to the model, so that mean is a held-out loss which costs nothing.

    >>> loss_measures([8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0])
    {'tse': 36.0, 'recent_loss': 1.5}
    """
    return {"tse": sum(losses), "recent_loss": fmean(losses[-max(len(losses) // 4, 1) :])}


def _failed(trial: Trial, error: Exception) -> Trial:
    failure: Failure = "gpu_full" if is_gpu_full(error) else "error"
    reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    if isinstance(error, DivergedError):
        failure, reason = "diverged", f"diverged: {error}"
    return replace(trial, status="failed", failure=failure, reason=reason)


class Worker:
    """Holds the space and the task, and nothing else between jobs."""

    def __init__(self, space: Space, task: Task, device: str, threads: int) -> None:
        self.space, self.task, self.device = space, task, resolve_device(device)
        require_working(self.device)
        self.hardware = describe(self.device, threads)

    def run(self, job: Job) -> Trial:
        """Do the job. Whatever goes wrong with one candidate is that candidate's failure."""
        start, trial = time.perf_counter(), Trial(index=job.index, arch=job.arch, status="ok")
        if not job.is_baseline:
            trial = unmeasured(self.space, job.index, job.arch, self.task.outputs, job.final_recipe)
        try:
            with reproducible(self.device, self.hardware.threads), seeded(job.seed, self.device), torch.enable_grad():
                if job.is_baseline:
                    trial = replace(trial, assessment=self._baselines(job))
                elif trial.status == "ok":
                    candidate = self.candidate(job)
                    trial = self._describe(job, candidate, trial)
                    trial = self._measure(job, candidate, trial)
        except Exception as error:
            trial = _failed(trial, error)
        if trial.status == "failed" and is_broken(self.device):
            trial = replace(trial, failure="device_error")
        elif trial.status == "failed" or job.stop != 0:
            if trial.failure == "gpu_full":
                gc.collect()  # the error's traceback holds the tensors
            backend_of(self.device).release_memory()  # for the workers that share the card
        return replace(trial, seconds=round(time.perf_counter() - start, 3))

    def candidate(self, job: Job) -> Candidate:
        final = job.final_recipe or (Recipe(init="pytorch") if self.space.scalable else job.recipe)
        task = (self.task, *self.task.further_folds)[job.fold]
        return Candidate(self.space, job.arch, task, job.recipe, final, job.seed, self.device)

    def _baselines(self, job: Job) -> dict[str, Any]:
        assert job.quality
        task = self.task
        plain = not self.space.fine_tunes  # that has a baseline among its finalists
        return assess_baselines(
            task, task.validation, job.quality, job.recipe, job.seed, self.device, plain, job.tunes_threshold
        )

    def _describe(self, job: Job, candidate: Candidate, trial: Trial) -> Trial:
        """Add the size, if the space does not know it, and the fingerprint."""
        if job.takes_size and trial.parameters is None:
            model, _ = candidate.build(candidate.final_recipe)
            size = count_size(model, candidate.task.example(candidate.final_recipe, reference_tensor(model))[0])
            if size.uncounted and "macs" in job.required:
                raise UserError(f"its multiply-adds cannot be counted, since it uses {', '.join(size.uncounted)}")
            trial = replace(trial, parameters=size.parameters, macs=None if size.uncounted else size.macs)
        return replace(trial, fingerprint=take_fingerprint(candidate)) if job.takes_fingerprint else trial

    def _measure(self, job: Job, candidate: Candidate, trial: Trial) -> Trial:
        metrics: list[Metric] = copy.deepcopy(list(job.metrics))
        if job.stop != 0:
            reads_gene = any(part in job.required for part in GENE_PARTS)
            try:
                trial = self._train(job, candidate, metrics, trial, tracks_gene=reads_gene or not job.fold)
            except UnmeasurableError:  # only a search that reads Gene has to stop
                if reads_gene:
                    raise
                metrics = copy.deepcopy(list(job.metrics))
                trial = self._train(job, candidate, metrics, trial, tracks_gene=False)
        measures = dict(trial.measures)
        for metric in metrics:
            with seeded(job.seed, self.device):
                value = metric.measure(candidate)
            measures |= value if isinstance(value, Mapping) else {metric.name: value}
        return replace(trial, measures={name: _finite(name, value) for name, value in measures.items()})

    def _train(
        self, job: Job, candidate: Candidate, metrics: Sequence[Metric], trial: Trial, tracks_gene: bool
    ) -> Trial:
        watchers = [metric for metric in metrics if metric.watches]
        model, optimizer = candidate.initial(job.recipe)
        fit_to_task(candidate, model, SEARCHED_SAMPLES)
        batches = candidate.task.batches(job.recipe, job.seed, reference_tensor(model))
        gene = next((watcher for watcher in watchers if isinstance(watcher, GeneMetric)), None)  # its probes serve both
        length = self.space.relative_length(job.arch)
        added = [gene := GeneMetric()] if tracks_gene and length and not gene else []
        watching = [*added, *watchers]
        trainer = Trainer(model, optimizer, candidate.loss_fn, batches, job.recipe, job.seed, watching, length)
        continues = all(watcher.state_dict() is not None for watcher in watchers)
        if job.checkpoint and continues:
            trainer.load_state_dict(checkpoints.from_bytes(job.checkpoint))
        trainer.train_until(math.ceil(length * job.stop) if job.stop else trainer.total_steps)
        candidate.trained = model
        trial = replace(trial, steps=trainer.step, measures=loss_measures(trainer.losses) if length else {})
        if job.stop and continues:
            trial = replace(trial, checkpoint=checkpoints.to_bytes(trainer.state_dict()))
        if gene and length:
            trial = self._with_gene(trial, gene, trainer)
        return self._validated(job, candidate, trial) if self.task.validation else trial

    def _with_gene(self, trial: Trial, gene: GeneMetric, trainer: Trainer) -> Trial:
        score = gene.score()
        if trainer.loss_fn is None and score.train_loss > _DIVERGED_LOSS * math.log(self.task.outputs):
            raise DivergedError(f"L_S is {score.train_loss:.3g}, over {_DIVERGED_LOSS} times the loss of guessing")
        trial = replace(trial, **asdict(score), epochs=tuple(gene.epochs), curve=gene.curve(trainer.losses))
        if self.task.validation:
            return trial
        constant = probe_constant_loss(trainer.model, gene.probe, trainer.loss_fn)
        return replace(trial, beats_constant=beats(score.train_loss, constant))

    def _validated(self, job: Job, candidate: Candidate, trial: Trial) -> Trial:
        task, model = candidate.task, candidate.model
        size = max(job.recipe.batch_size, _EVALUATED_AT_ONCE) if task.categorical is not None else None
        chunks = partial(task.chunks, task.validation, job.recipe, reference_tensor(model), size)
        evaluation = evaluate(model, chunks(), candidate.loss_fn, task.interface(job.recipe))
        if job.quality and job.tunes_threshold:
            evaluation = at_best_threshold(job.quality, evaluation)
        qualities = [name for name in QUALITIES if name == job.quality or validation_name(name) in job.required]
        measures = {"validation_loss": evaluation.loss} | {validation_name(q): evaluation.quality(q) for q in qualities}
        if not math.isfinite(evaluation.loss):
            raise DivergedError(f"the validation loss is {evaluation.loss}")
        if job.stop is None and not job.fold:
            trial = replace(trial, assessment=evaluation.assessment(job.quality, task, task.validation))
        if job.keeps_outputs and (outputs := plain_outputs(model, chunks(), candidate.loss_fn)):
            trial = replace(trial, outputs=validation_outputs.to_bytes(*outputs))
        return replace(trial, measures=trial.measures | measures, beats_constant=evaluation.beats_constant(job.quality))


def _finite(name: str, value: Any) -> float | None:
    try:
        number = value if type(value) is int else float(value.detach() if isinstance(value, torch.Tensor) else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"the metric {name} gave a {type(value).__name__}, not one number") from error
    return number if math.isfinite(number) else None
