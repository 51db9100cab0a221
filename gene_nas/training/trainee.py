"""A candidate in training, which can stop on one worker and go on on another."""

import io
import math
from dataclasses import astuple
from itertools import pairwise
from statistics import fmean

import numpy as np
import torch
from torch import nn

from gene_nas.errors import DivergedError
from gene_nas.gradients.isolation import default_generator
from gene_nas.gradients.losses import LossFn
from gene_nas.metrics.gene import GeneTracker
from gene_nas.metrics.gene.path import Probe, path_length
from gene_nas.recipe import Recipe
from gene_nas.training.loop import Feed, make_optimiser, train
from gene_nas.trial import GeneScore

_POINTS = 20  # of a curve, at most


class GeneObserver:
    """Tracks Gene as the recipe says, and reads it after each epoch."""

    def __init__(
        self,
        model: nn.Module,
        batches: Feed,
        recipe: Recipe,
        train_size: int,
        loss_fn: LossFn | None = None,
        optimizer: torch.optim.Optimizer | None = None,
    ) -> None:
        self.epochs: list[GeneScore] = []
        self._latest: GeneScore | None = None
        self.tracker = GeneTracker(
            model,
            *batches.probe(),
            train_size,
            loss_fn,
            optimizer=optimizer,
            batch_size=recipe.batch_size,
            schedule=recipe.probe_schedule,
            growth=recipe.probe_growth,
            tolerance=recipe.probe_tolerance,
            gradient_samples=recipe.probe_gradients,
        )

    def before_step(self, lr: float) -> None:
        self._latest = None
        self.tracker.step(lr)

    def after_epoch(self) -> None:
        self.epochs.append(self.score())

    def score(self) -> GeneScore:
        score = self._latest = self._latest or self.tracker.score()
        if not math.isfinite(score.gene):
            raise DivergedError(f"L_S is {score.train_loss} and U_sgd is {score.u_sgd}")
        return score


class Trainee:
    def __init__(self, model: nn.Module, batches: Feed, recipe: Recipe, train_size: int) -> None:
        self.model, self._batches, self._recipe, self._train_size = model, batches, recipe, train_size
        self.gene = GeneObserver(model, batches, recipe, train_size)
        self._optimiser = make_optimiser(model, recipe)
        self._losses: list[float] = []

    def train_until(self, stop: int) -> None:
        steps = range(len(self._losses), stop)
        self._losses += train(
            self.model, self._optimiser, self._batches, self._recipe, self._train_size, [self.gene], steps
        )

    def loss_measures(self) -> dict[str, float]:
        return {"tse": sum(self._losses)}

    def curve(self) -> tuple[dict[str, float], ...]:
        """At the probed steps nearest to an even grid, and at the end. A loss is the mean since the last point."""
        path, end = self.gene.tracker.state_dict(), len(self._losses)
        probes = [Probe(*probe) for probe in path["probes"]]
        probed = np.array([probe.step for probe in probes])
        steps = sorted({int(probed[abs(probed - goal).argmin()]) for goal in np.linspace(1, end, _POINTS)[:-1]} - {0})
        lengths = [path_length(probes, path["rates"][:step]) / math.sqrt(self._train_size) for step in steps]
        return tuple(
            {"step": step, "batch_loss": _rounded(fmean(self._losses[before:step])), "u_sgd": _rounded(u_sgd)}
            for (before, step), u_sgd in zip(
                pairwise([0, *steps, end]), [*lengths, self.gene.score().u_sgd], strict=True
            )
        )

    def save(self) -> bytes:
        state = {name: part.state_dict() for name, part in self._parts().items()}
        epochs, file = [astuple(score) for score in self.gene.epochs], io.BytesIO()
        torch.save(state | {"losses": self._losses, "epochs": epochs, "random": self._generator().get_state()}, file)
        return file.getvalue()

    def restore(self, checkpoint: bytes) -> None:
        state = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self._losses, self.gene.epochs = state["losses"], [GeneScore(*score) for score in state["epochs"]]
        self._generator().set_state(state["random"])

    def _generator(self) -> torch.Generator:
        """The one that dropout draws from."""
        return default_generator(next(self.model.parameters()).device)

    def _parts(self) -> dict[str, nn.Module | torch.optim.Optimizer | GeneTracker]:
        return {"model": self.model, "optimiser": self._optimiser, "tracker": self.gene.tracker}


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")
