"""Job in, trial out."""

import math
import time
from dataclasses import asdict, replace
from functools import partial

import torch
from torch import nn

from gene_nas.devices import describe, reproducible, resolve_device
from gene_nas.errors import DivergedError
from gene_nas.metrics.baselines import INSTRUMENTS, Specimen
from gene_nas.metrics.baselines.specimen import kaiming
from gene_nas.recipe import Recipe
from gene_nas.tasks.images.batches import Batches, DeviceImages
from gene_nas.tasks.images.image_set import ImageSet
from gene_nas.training.behaviour import Inspected, behaviour
from gene_nas.training.trainee import Trainee
from gene_nas.trial import DIVERGED, Job, Trial
from search_spaces import NetworkShape, SearchSpace

_DIVERGED_LOSS = 10  # times that of guessing: BatchNorm can keep a run that has blown up finite


def unmeasured(space: SearchSpace, index: int, classes: int) -> Trial:
    """What is known of a candidate without training it. The size is that of the full network, whatever is trained."""
    trial = Trial(index=index, arch=space.arch(index), status="ok")
    try:
        parameters, macs = map(int, space.size(trial.arch, NetworkShape(classes=classes)))
        return replace(trial, connected=bool(space.is_connected(trial.arch)), parameters=parameters, macs=macs)
    except Exception as error:
        return _failed(trial, error)


def trained_shape(recipe: Recipe, classes: int) -> NetworkShape:
    resolution = recipe.resolution or NetworkShape.resolution
    return NetworkShape(
        classes=classes, resolution=resolution, channels=recipe.channels, cells_per_stage=recipe.cells_per_stage
    )


def _failed(trial: Trial, error: Exception) -> Trial:
    kind = DIVERGED if isinstance(error, DivergedError) else type(error).__name__
    return replace(trial, status="failed", reason=f"{kind}: {error}")


class Worker:
    """Holds the data on its device, and nothing else between jobs."""

    def __init__(self, space: SearchSpace, data: ImageSet, device: str, threads: int) -> None:
        self.space = space
        self.data = DeviceImages(data, resolve_device(device))
        self._image_size = data.image_size
        self.hardware = describe(self.data.device, threads)

    def run(self, job: Job) -> Trial:
        """Whatever goes wrong with one candidate is that candidate's failure."""
        if job.inspect:
            build = partial(self.space.build, job.arch, trained_shape(job.recipe, self.data.classes))
            found = behaviour(build, self._image_size(job.recipe.resolution))
            return Inspected(index=job.index, arch=job.arch, status="ok", behaviour=found)
        start, trial = time.perf_counter(), unmeasured(self.space, job.index, self.data.classes)
        try:
            with reproducible(self.data.device, self.hardware.threads):
                trial = self._measure(job, trial) if trial.status == "ok" else trial
        except Exception as error:
            trial = _failed(trial, error)
        return replace(trial, seconds=round(time.perf_counter() - start, 3))

    def prepare(self, job: Job) -> tuple[nn.Module, Batches]:
        """The initial network, drawn on the CPU so that every device starts from the same weights, and its data."""
        recipe = job.recipe
        torch.manual_seed(job.seed)
        model = self.space.build(job.arch, trained_shape(recipe, self.data.classes))
        if recipe.init == "kaiming":
            kaiming(model, "fan_out")
        return model.to(self.data.device), Batches(self.data, recipe, job.seed)

    def _measure(self, job: Job, trial: Trial) -> Trial:
        model = None
        if job.stop != 0:
            model, trial = self._train(job, trial)
        specimen = Specimen(self.space, job.arch, self.data, job.recipe, job.seed, model)
        measures = {name: value for each in job.instruments for name, value in INSTRUMENTS[each](specimen).items()}
        finite = {name: value if math.isfinite(value) else None for name, value in measures.items()}
        return replace(trial, measures=trial.measures | finite)

    def _train(self, job: Job, trial: Trial) -> tuple[nn.Module, Trial]:
        trainee = Trainee(*self.prepare(job), job.recipe, len(self.data))
        if job.checkpoint:
            trainee.restore(job.checkpoint)
        stop = job.stop or job.recipe.total_steps(len(self.data))
        trainee.train_until(stop)
        score = trainee.gene.score()
        if score.train_loss > _DIVERGED_LOSS * math.log(self.data.classes):
            raise DivergedError(f"L_S is {score.train_loss:.3g}, over {_DIVERGED_LOSS} times the loss of guessing")
        return trainee.model, replace(
            trial,
            **asdict(score),
            epochs=tuple(trainee.gene.epochs),
            curve=trainee.curve(),
            steps=stop,
            measures=dict(trainee.loss_measures()),
            checkpoint=trainee.save() if job.stop else None,
        )
