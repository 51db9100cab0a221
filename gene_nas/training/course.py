"""A long training, taken a few steps at a time, which can stop after any of them and go on in another process."""

import io
import math
import random
import statistics
import time

import numpy as np
import torch
from torch import nn

from gene_nas.errors import DivergedError
from gene_nas.gradients.isolation import default_generator
from gene_nas.recipe import Recipe
from gene_nas.training.loop import Feed, make_optimiser, train

_STEPS_PER_WAIT = 16  # for a GPU, whose queue would run dry if every loss were read at once


class Course:
    def __init__(self, model: nn.Module, batches: Feed, recipe: Recipe, train_size: int, seed: int) -> None:
        self.model, self._batches, self._recipe, self._train_size, self._seed = model, batches, recipe, train_size, seed
        self.total_steps, self.steps_per_epoch = recipe.total_steps(train_size), recipe.steps_per_epoch(train_size)
        self.step, self.seconds = 0, 0.0
        self.epoch_losses: list[float] = []
        self._losses: list[float] = []  # of the epoch under way
        self._optimiser, self._device = make_optimiser(model, recipe), next(model.parameters()).device

    @property
    def is_between_epochs(self) -> bool:
        return self.step % self.steps_per_epoch == 0

    @property
    def loss(self) -> float:
        """The mean over the batches of the latest epoch so far."""
        return statistics.fmean(self._losses) if self._losses else self.epoch_losses[-1]

    def advance(self) -> None:
        start, left = time.perf_counter(), self.steps_per_epoch - len(self._losses)
        steps = range(self.step, self.step + (1 if self._device.type == "cpu" else min(_STEPS_PER_WAIT, left)))
        self._seed_generators()
        self._losses += train(self.model, self._optimiser, self._batches, self._recipe, self._train_size, [], steps)
        if not math.isfinite(sum(self._losses)):
            raise DivergedError(f"the training loss is {sum(self._losses)} by step {steps[-1]}")
        self.step, self.seconds = steps.stop, self.seconds + time.perf_counter() - start
        if self.is_between_epochs:
            self.epoch_losses, self._losses = [*self.epoch_losses, self.loss], []

    def save(self) -> bytes:
        state, file = {"model": self.model.state_dict(), "optimiser": self._optimiser.state_dict()}, io.BytesIO()
        torch.save(state | {"progress": (self.step, self.seconds, self.epoch_losses, self._losses)}, file)
        return file.getvalue()

    def restore(self, checkpoint: bytes) -> None:
        state = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
        self.model.load_state_dict(state["model"])
        self._optimiser.load_state_dict(state["optimiser"])
        self.step, self.seconds, self.epoch_losses, self._losses = state["progress"]

    def _seed_generators(self) -> None:
        """What a model draws, for dropout or stochastic depth, follows from the seed and the step, as a batch does."""
        seed = int(np.random.SeedSequence(self._seed, spawn_key=[self.step]).generate_state(1)[0])
        for generator in (torch.default_generator, default_generator(self._device)):
            generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
