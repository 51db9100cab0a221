"""Gene along a training whose optimiser is given scaled gradients, as after clipping or accumulation.

Under SGD, a step on s times the gradient is a step at s times the learning rate, and it is counted as one. Adam's state
holds the scaled gradients, so its metric shrinks by 1 / s and the two cancel, as they do in Adam itself.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.optim import Optimizer

from gene_nas.errors import UserError
from gene_nas.gradients.weights import has_rescaling_hook
from gene_nas.metrics.gene.optimizers import OptimizerMetric
from gene_nas.metrics.gene.path import ProbedPath
from gene_nas.metrics.gene.schedules import Geometric
from gene_nas.metrics.gene.tracker import GeneTracker
from gene_nas.trial import GeneScore


class Step(NamedTuple):
    """An optimiser step that is about to be made.

    Attributes:
        scale: The typical gain. It counts at every step, and the departures from it at the steps that are probed.
        gains: For each trained parameter, how many times the gradient of the mean loss it is given.
        profiles: For a parameter whose entries differ in gain, a further factor for each.
    """

    optimizer: Optimizer
    scale: float
    gains: Mapping[Tensor, float]
    profiles: Mapping[Tensor, Tensor] = {}


def trained_parameters(optimizer: Optimizer, model: nn.Module) -> set[Tensor]:
    """Return the parameters of the model that the optimiser holds, and that are not frozen."""
    held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    return {parameter for parameter in model.parameters() if parameter.requires_grad and parameter in held}


class ScaledTracker(GeneTracker):
    """A tracker on the geometric schedule that is told each `Step`. Other arguments are those of `GeneTracker`.

    The moments jump when the optimiser is replaced, or layers are frozen or thawed. So that no interpolation crosses
    the jump, the path ends there and another begins.
    """

    def __init__(self, model: nn.Module, *args: Any, optimizer: Optimizer, growth: float, **options: Any) -> None:
        super().__init__(model, *args, optimizer=optimizer, schedule="geometric", growth=growth, **options)
        self._schedule = Geometric(growth)
        self._earlier_length = 0.0  # of the paths that have ended
        self._last = Step(optimizer, 1.0, dict.fromkeys(trained_parameters(optimizer, model), 1.0))

    def count(self, step: Step) -> None:
        """Count a step that is about to be made."""
        if step.optimizer is not self._last.optimizer or step.gains.keys() != self._last.gains.keys():
            self._end_path()
            self._metric = OptimizerMetric(step.optimizer, self._model)
        self._last = step
        self._profiles = step.profiles
        assert self._metric
        self.step(self._metric.rate() * step.scale)

    def score(self) -> GeneScore:
        score = super().score()
        u_sgd = score.u_sgd + self._earlier_length / math.sqrt(self._train_size)
        return GeneScore(score.train_loss + 2 * u_sgd, score.train_loss, u_sgd)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"earlier_length": self._earlier_length, "scale": self._last.scale}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._earlier_length = state["earlier_length"]
        self._last = Step(self._last.optimizer, state["scale"], dict.fromkeys(self._last.gains, state["scale"]))

    def _end_path(self) -> None:
        if self._path.rates:
            self._earlier_length += self._path.closed_length(self._measure)
            self._path = ProbedPath(self._schedule)

    def _measure(self) -> Tensor:
        """The moments as the last step saw them, but for its scale, which is in its rate."""
        if any(has_rescaling_hook(parameter) for parameter in self._last.gains):
            raise UserError(
                "a hook from Tensor.register_hook clips or scales a parameter's gradient within the backward pass, "
                "where GeneCallback cannot see it: change the gradients after that pass instead"
            )
        with _thawed(self._last.gains):
            return super()._measure() / self._last.scale

    def _gain(self, parameter: Tensor) -> float:
        return self._last.gains.get(parameter, 0.0)


@contextmanager
def _thawed(parameters: Iterable[Tensor]) -> Iterator[None]:
    frozen = [parameter for parameter in parameters if not parameter.requires_grad]
    try:
        for parameter in frozen:
            parameter.requires_grad_(True)
        yield
    finally:
        for parameter in frozen:
            parameter.requires_grad_(False)
