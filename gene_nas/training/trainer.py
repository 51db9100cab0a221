"""The training loop, which can stop after any step and go on in another process."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gene_nas.errors import DivergedError, UserError
from gene_nas.gradients.isolation import frozen_layers, leave_evaluation
from gene_nas.gradients.losses import LossFn, batch_loss
from gene_nas.gradients.samples import call, require_finite
from gene_nas.metrics.metric import Metric
from gene_nas.spec import Recipe
from gene_nas.tasks.batches import Batches
from gene_nas.tasks.seeding import seed_generators, step_seed
from gene_nas.tasks.task import reference_tensor
from gene_nas.training.forward import ForwardPass
from gene_nas.training.replay import Replay, repays_graph


def default_optimizer(model: nn.Module, recipe: Recipe) -> Optimizer:
    """Return the recipe's Nesterov SGD, whose step is fused into one operation."""
    options: dict[str, Any] = {"momentum": recipe.momentum, "weight_decay": recipe.weight_decay}
    optimizer = torch.optim.SGD(model.parameters(), recipe.lr, nesterov=recipe.momentum > 0, fused=True, **options)
    optimizer.register_step_pre_hook(_suit_fused_step)
    return optimizer


def _suit_fused_step(optimizer: Optimizer, *_: Any) -> None:
    """Torch's fused step takes neither sparse gradients, nor a parameter whose first gradient comes after step 0."""
    for parameter in optimizer.param_groups[0]["params"]:
        if (gradient := parameter.grad) is not None:
            if gradient.is_sparse:
                parameter.grad = gradient.to_dense()
            if optimizer.defaults["momentum"] and parameter not in optimizer.state:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def end_training(model: Any) -> None:
    """Call `after_training` on each layer that has it, as one whose weights are then rounded does."""
    for layer in model.modules():
        if hasattr(layer, "after_training"):
            layer.after_training()


class Trainer:
    """Trains a model by a recipe, while metrics watch. It is the `Training` that they are given.

    Whatever a step draws, for dropout or augmentation, follows from the seed and the step, so a training that is
    continued from `state_dict()` ends exactly as an unbroken one. The recipe's schedule scales the rate of each of
    the optimiser's parameter groups. The training is `length` times as long as the recipe says.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer | None,
        loss_fn: LossFn | None,
        batches: Batches,
        recipe: Recipe,
        seed: int,
        watchers: Sequence[Metric] = (),
        length: float = 1,
    ) -> None:
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise UserError("the model has no trainable parameters")
        self.model, self.loss_fn, self.batches, self.watchers = model, loss_fn, batches, watchers
        self.optimizer = default_optimizer(model, recipe) if optimizer is None else optimizer
        if not isinstance(self.optimizer, Optimizer):
            raise UserError(f"the optimizer function returned a {type(optimizer).__name__}, not an optimiser")
        rates = [float(group["lr"]) for group in self.optimizer.param_groups]
        self._relative_rates = [rate / (max(rates) or 1) for rate in rates]
        self.recipe = recipe if recipe.overrides_lr else recipe.override(lr=max(rates))
        self.total_steps = math.ceil(length * recipe.total_steps(len(batches)))
        self.steps_per_epoch = recipe.steps_per_epoch(len(batches))
        self.seconds, self._seed, self._device = 0.0, seed, reference_tensor(model).device
        self._forward_pass = ForwardPass(model, self._device, recipe.precision)
        replays = repays_graph(self._device, self.total_steps)
        self.replay = Replay(model, loss_fn, self.optimizer, self._device) if replays else None
        self._losses: list[float] = []
        self._unread: list[Tensor] = []
        if frozen_layers(model) is None:  # else the modes are its author's choice
            leave_evaluation(model)
        for watcher in watchers:
            watcher.start(self)

    @property
    def step(self) -> int:
        return len(self._losses) + len(self._unread)

    @property
    def losses(self) -> list[float]:
        """The loss of each step's batch. Reading them waits for the device."""
        unread, self._unread = self._unread, []
        if unread:
            start, losses = time.perf_counter(), torch.stack(unread).tolist()
            self.seconds += time.perf_counter() - start  # the device was still at those steps
            for loss in losses:
                self._record(loss)
        return self._losses

    def train_until(self, stop: int) -> None:
        for _ in self.steps_until(stop):
            pass

    def steps_until(self, stop: int) -> Iterator[None]:
        """Take the steps that are left before `stop`, and yield after each. Raises `DivergedError`."""
        while (step := self.step) < stop:
            start, lr = time.perf_counter(), self.recipe.lr_at(step, self.total_steps)
            for group, share in zip(self.optimizer.param_groups, self._relative_rates, strict=True):
                group["lr"] = lr * share
            for watcher in self.watchers:
                watcher.before_step(self)
            seed_generators(step_seed(self._seed, step), self._device)
            loss = self.take_step(*self.batches.batch(step))
            if step + 1 == self.total_steps:
                end_training(self.model)
            if loss.is_cpu:  # small tensors that stay would fragment the heap
                self._record(loss.item())
            else:  # a GPU is not waited for
                self._unread.append(loss)
            self.seconds += time.perf_counter() - start
            for watcher in self.watchers:
                watcher.after_step(self)
            yield

    def take_step(self, inputs: Any, targets: Any) -> Tensor:
        """Lower the loss of one batch. Weights, their gradients and the loss are float32 at either precision."""
        if self.replay:
            loss = self.replay.run(self._differentiate, (inputs, targets))
        else:
            loss = self._differentiate(inputs, targets)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def _differentiate(self, inputs: Any, targets: Any) -> Tensor:
        with self._forward_pass():
            loss = batch_loss(call(self.model, inputs), targets, self.loss_fn)
        loss.backward()
        return loss.detach()

    def _record(self, loss: float) -> None:
        if not math.isfinite(loss):
            require_finite(*self.batches.batch(len(self._losses)))
            raise DivergedError(f"the training loss is {loss} at step {len(self._losses)}")
        self._losses.append(loss)

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "losses": torch.tensor(self.losses, dtype=torch.float64),
            "seconds": self.seconds,
            "watchers": {watcher.name: watcher.state_dict() for watcher in self.watchers},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self._losses, self.seconds = state["losses"].tolist(), state["seconds"]
        for watcher in self.watchers:
            if watcher.name in state["watchers"]:
                watcher.load_state_dict(state["watchers"][watcher.name])
