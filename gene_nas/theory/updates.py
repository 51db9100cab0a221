"""The updates of a real optimiser, and the division of their effect on a loss among the training samples.

With g the batch's mean gradient, SGD and Adam both do, entry by entry:

    u = g + coupled w        m = keep m + take u        w = w - rate (direct u + through m) - decoupled w

Adam's rate depends on its state, and is the kernel's preconditioner.

A test loss changes by the sum over updates of <gradient averaged along the update, update>, and every update is linear
in earlier gradients. Going through the updates backwards keeps one vector per test sample, not one per training sample.
The resulting kernel is not symmetric. Its error is of order 2 x `nodes` in the learning rate.
"""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from gene_nas.errors import UserError
from gene_nas.gradients.chunks import spans
from gene_nas.gradients.per_sample import SampleSet
from gene_nas.theory.learner import Learner, Progress, draw_batches, gauss_legendre, require_count


@dataclass(frozen=True)
class OptimiserSteps:
    """A training by the steps of a real optimiser. The weights of every step are kept in memory.

    Args:
        optimiser: `optimiser(parameters)` builds a new `torch.optim.SGD`, `Adam` or `AdamW`.
        steps: The number of steps.
        batch_size: The size of each step's random batch. The default is the whole set.
        seed: It sets the batches.
        scheduler: `scheduler(optimiser)` builds a schedule, which advances after every step.
        nodes: At how many points gradients are integrated along each update.

    Raises:
        UserError: If a count is out of range, or a built optimiser or schedule is given in place of a function.

    >>> from gene_nas.theory import kernel_machine
    >>> train = torch.randn(20, 4), torch.randint(3, (20,))
    >>> adam = OptimiserSteps(lambda parameters: AdamW(parameters, lr=0.01), steps=5, batch_size=10)
    >>> kernel_machine(nn.Linear(4, 3), train, train, adam).error < 1e-4
    True
    """

    optimiser: Callable[[list[nn.Parameter]], Optimizer]
    steps: int
    _: KW_ONLY
    batch_size: int | None = None
    seed: int = 0
    scheduler: Callable[[Optimizer], LRScheduler] | None = None
    nodes: int = 3

    def __post_init__(self) -> None:
        if not callable(self.optimiser):
            raise UserError("optimiser must build a new one, as in lambda parameters: torch.optim.Adam(parameters)")
        if self.scheduler is not None and not callable(self.scheduler):
            raise UserError("scheduler must build a new one, as in lambda optimiser: StepLR(optimiser, 10)")
        require_count("steps", self.steps, 1)
        require_count("seed", self.seed, 0)
        require_count("nodes", self.nodes, 1, 100)
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size, 1)


class Coefficients(NamedTuple):
    """How one step treated one parameter, in the formula above. The defaults leave it and its momentum alone."""

    rate: float | Tensor = 0.0
    direct: float = 0.0
    through: float = 0.0
    keep: float = 1.0
    take: float = 0.0
    coupled: float = 0.0
    decoupled: float = 0.0


class Update(NamedTuple):
    """One step of the optimiser, from the weights `before` to those `after`."""

    before: Tensor
    after: Tensor
    batch: Tensor
    coefficients: list[Coefficients]  # one per parameter


def updates(learner: Learner, train: SampleSet, training: OptimiserSteps) -> Iterator[Update]:
    """Train the learner, and yield each step."""
    parameters: list[Any] = list(learner.parameters.values())
    optimiser = training.optimiser(list(parameters))
    _require_known(optimiser, parameters)
    scheduler = training.scheduler(optimiser) if training.scheduler else None
    if isinstance(scheduler, ReduceLROnPlateau):
        raise UserError("ReduceLROnPlateau needs a metric, and there is none here: give a schedule over the steps")
    before = learner.weights()
    for batch in draw_batches(len(train), training.batch_size, training.steps, training.seed):
        learner.backward(train[batch])
        started = {parameter for parameter, state in optimiser.state.items() if state}
        optimiser.step()
        coefficients = {
            p: _sgd_coefficients(group, p in started)
            if type(optimiser) is SGD
            else _adam_coefficients(group, optimiser.state[p])
            for group in optimiser.param_groups
            for p in group["params"]
            if p.grad is not None
        }
        after = learner.weights()
        yield Update(before, after, batch, [coefficients.get(parameter, Coefficients()) for parameter in parameters])
        before = after
        if scheduler is not None:
            scheduler.step()


def _require_known(optimiser: Optimizer, parameters: list[Tensor]) -> None:
    if type(optimiser) not in (SGD, Adam, AdamW):
        raise UserError(f"the kernel machine knows torch.optim.SGD, Adam and AdamW, not {type(optimiser).__name__}")
    if optimiser.state:
        raise UserError("the optimiser has already taken steps, whose samples are unknown: build a new one")
    if any(group["maximize"] for group in optimiser.param_groups):
        raise UserError("the kernel machine needs an optimiser that minimises: negate the loss instead")
    own = set(parameters)
    if any(p.requires_grad and p not in own for group in optimiser.param_groups for p in group["params"]):
        raise UserError("the optimiser holds parameters that are not the model's")


def _sgd_coefficients(group: dict[str, Any], started: bool) -> Coefficients:
    lr, momentum, decay = float(group["lr"]), group["momentum"], float(group["weight_decay"])
    if momentum == 0:
        return Coefficients(lr, direct=1.0, coupled=decay)
    direct, through = (1.0, momentum) if group["nesterov"] else (0.0, 1.0)
    return Coefficients(lr, direct, through, momentum, take=1 - group["dampening"] if started else 1.0, coupled=decay)


def _adam_coefficients(group: dict[str, Any], state: dict[str, Tensor]) -> Coefficients:
    lr, decay, step = float(group["lr"]), float(group["weight_decay"]), float(state["step"])
    first, second = map(float, group["betas"])
    squares = state["max_exp_avg_sq" if group["amsgrad"] else "exp_avg_sq"].flatten()
    rate = lr / (1 - first**step) / ((squares / (1 - second**step)).sqrt() + group["eps"])
    decoupled, coupled = (lr * decay, 0.0) if group["decoupled_weight_decay"] else (0.0, decay)
    return Coefficients(rate, through=1.0, keep=first, take=1 - first, coupled=coupled, decoupled=decoupled)


def attribute(
    learner: Learner, path: list[Update], train: SampleSet, test: SampleSet, nodes: int, progress: Progress
) -> tuple[Tensor, Tensor]:
    """The change in each test loss that is due to each training sample, and to weight decay."""
    chunk, sizes = learner.formed_at_once, learner.sizes
    by_sample = learner.zero.new_zeros(len(test), len(train), dtype=torch.float64)
    by_decay = by_sample.new_zeros(len(test))
    for rows in spans(len(test), chunk):
        some = test[rows]
        to_momentum = learner.zero.new_zeros(len(some), learner.entries)  # the loss's later fall per unit of m
        for done, update in enumerate(reversed(path), start=1):
            to_gradient = _along(learner, update, some, nodes)  # becomes the loss's whole fall per unit of u
            parts = to_gradient.split(sizes, 1), to_momentum.split(sizes, 1), update.before.split(sizes)
            for step, fall, later, weights in zip(update.coefficients, *parts, strict=True):
                by_decay[rows] -= step.decoupled * (fall @ weights.to(fall))
                later.add_(fall.mul_(step.rate), alpha=step.through)
                fall.mul_(step.direct).add_(later, alpha=step.take)
                later.mul_(step.keep)
                by_decay[rows] -= step.coupled * (fall @ weights.to(fall))
            learner.move_to(update.before)
            for members in update.batch.split(chunk):
                by_sample[rows, members] -= to_gradient @ learner.gradient_rows(train[members]).T / len(update.batch)
            progress((rows.start + len(some) * done / len(path)) / len(test))
    return by_sample, by_decay


def _along(learner: Learner, update: Update, samples: SampleSet, nodes: int) -> Tensor:
    """Each sample's gradient, averaged over the straight line of the update."""
    total = learner.zero
    for node, weight in gauss_legendre(nodes):
        learner.move_to(torch.lerp(update.before, update.after, node))
        total = learner.gradient_rows(samples).mul_(weight).add_(total)
    return total
