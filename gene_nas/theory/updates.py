"""The path of a real optimiser, with each update written as a linear map of past gradients and weights.

With g the batch's mean gradient, SGD and Adam both do, entry by entry:

    u = g + coupled w        m = keep m + take u        w = w - rate (direct u + through m) - decoupled w

Adam's rate depends on its state, and is the kernel's preconditioner.
"""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from gene_nas.errors import UserError
from gene_nas.gradients.per_sample import SampleSet
from gene_nas.theory.learner import Learner, draw_batches, require_count


@dataclass(frozen=True)
class OptimiserSteps:
    """A training of so many `steps` of `optimiser(parameters)`, which builds a `torch.optim.SGD`, `Adam` or `AdamW`.

    Batches are drawn by `seed`, and are the whole set without a `batch_size`. `scheduler(optimiser)` builds a
    schedule, which advances after every step. Gradients are integrated along each update at so many `nodes`.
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


class Rule(NamedTuple):
    """How one step treated one parameter. The default leaves it and its momentum alone."""

    rate: float | Tensor = 0.0
    direct: float = 0.0
    through: float = 0.0
    keep: float = 1.0
    take: float = 0.0
    coupled: float = 0.0
    decoupled: float = 0.0


class Update(NamedTuple):
    before: Tensor
    after: Tensor
    batch: Tensor
    rules: list[Rule]  # one per parameter


def updates(learner: Learner, train: SampleSet, training: OptimiserSteps) -> Iterator[Update]:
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
        rules = {
            p: _sgd_rule(group, p in started) if type(optimiser) is SGD else _adam_rule(group, optimiser.state[p])
            for group in optimiser.param_groups
            for p in group["params"]
            if p.grad is not None
        }
        after = learner.weights()
        yield Update(before, after, batch, [rules.get(parameter, Rule()) for parameter in parameters])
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


def _sgd_rule(group: dict[str, Any], started: bool) -> Rule:
    lr, momentum, decay = float(group["lr"]), group["momentum"], float(group["weight_decay"])
    if momentum == 0:
        return Rule(lr, direct=1.0, coupled=decay)
    direct, through = (1.0, momentum) if group["nesterov"] else (0.0, 1.0)
    return Rule(lr, direct, through, momentum, take=1 - group["dampening"] if started else 1.0, coupled=decay)


def _adam_rule(group: dict[str, Any], state: dict[str, Tensor]) -> Rule:
    lr, decay, step = float(group["lr"]), float(group["weight_decay"]), float(state["step"])
    first, second = map(float, group["betas"])
    squares = state["max_exp_avg_sq" if group["amsgrad"] else "exp_avg_sq"].flatten()
    rate = lr / (1 - first**step) / ((squares / (1 - second**step)).sqrt() + group["eps"])
    rule = Rule(rate, through=1.0, keep=first, take=1 - first)
    return rule._replace(decoupled=lr * decay) if group["decoupled_weight_decay"] else rule._replace(coupled=decay)
