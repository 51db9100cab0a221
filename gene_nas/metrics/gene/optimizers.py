"""The moments of the gradients in an optimiser's own metric.

An optimiser moves the weights by -lr P g, for a diagonal P, so its loss tangent kernel is K_ij = g_i' P g_j, and

    a = mean(g)' P mean(g)        b = mean_i g_i' P g_i

P is 1 for SGD, and 1 / (sqrt(v) + eps) for Adam and RMSprop. A step's v already holds that step's own gradient, which
has not been computed when the tracker looks. The probe stands in for it. So P exists before the first step, and stays
bounded where the stored v is zero, as for the embedding of a word that no batch has had yet.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer, RMSprop

from gene_nas.devices import send, widest_float
from gene_nas.errors import UnknownOptimizerError, UserError
from gene_nas.gradients.driver import Gradients
from gene_nas.gradients.moments import moment_tensors
from gene_nas.gradients.reductions import ENTRY_MOMENTS, GradMoments

Group = Mapping[str, Any]
State = Mapping[str, Any]

PAPER_MOMENTUM = 0.9

_KNOWN = SGD, Adam, AdamW, RMSprop
_ENTRY_STATE = "exp_avg_sq", "max_exp_avg_sq", "square_avg", "grad_avg"


def step_factor(optimizer: Optimizer, group: Group) -> float:
    """The factor of a parameter group's U_sgd, by which Gene stays L_S + 2 U_sgd under every optimiser.

    The paper's U_sgd leaves out its momentum, which makes each step 1 / (1 - 0.9) times longer. It thus counts a tenth
    of the distance moved, and so do the adaptive optimisers here. Adam's momentum is an average, and lengthens no step,
    while RMSprop's is a sum. SGD has the paper's formula at any momentum.
    """
    if type(optimizer) is SGD:
        return 1.0
    return (1 - PAPER_MOMENTUM) / (1 - group["momentum"] if type(optimizer) is RMSprop else 1)


class OptimizerMetric:
    """Reads an optimiser's learning rates and state, as they are at each call.

    Raises `UnknownOptimizerError` for any class but torch's SGD, Adam, AdamW and RMSprop, and `UserError` if the
    optimiser does not train the model.
    """

    def __init__(self, optimizer: Optimizer, model: nn.Module) -> None:
        if type(optimizer) not in _KNOWN:
            kind = type(optimizer)
            raise UnknownOptimizerError(
                f"Gene does not know the metric of {kind.__name__} (from {kind.__module__}): "
                "it knows torch.optim.SGD, Adam, AdamW and RMSprop"
            )
        self._optimizer = optimizer
        if not self._groups().keys() & set(model.parameters()):
            raise UserError("the optimizer holds none of the model's parameters")

    def rate(self) -> float:
        """The largest learning rate. The metric holds each group's ratio to it."""
        return max(float(group["lr"]) for group in self._optimizer.param_groups)

    def moments(
        self, gradients: Gradients, gains: Mapping[str, float], profiles: Mapping[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The moments a and b.

        `gains` says how many times its mean gradient each named parameter is given. Where that differs between a
        parameter's entries, as after clipping by value, `profiles` has a further factor for each entry.
        """
        parameters, groups, size = gradients.objective.parameters, self._groups(), len(gradients)
        factors = self._factors()
        weights = {name: gains[name] * factors[id(groups[p])] if p in groups else 0.0 for name, p in parameters.items()}
        if type(self._optimizer) is SGD and not profiles:
            a, squares = moment_tensors(gradients, weights)
            return a, squares.mean(dtype=a.dtype)
        sums, scales = [], []
        for name, moments in gradients.reduce(ENTRY_MOMENTS).items():
            if weights[name]:
                parameter = parameters[name]
                sums += self._sums(parameter, groups[parameter], moments, size, gains[name], profiles.get(parameter))
                scales += [weights[name] / size**2, weights[name] / size]
        terms = torch.stack(sums).to(widest_float(sums[0].device)) if sums else torch.zeros(0, dtype=torch.float64)
        a, b = (terms * send(torch.tensor(scales, dtype=terms.dtype), terms.device)).view(-1, 2).sum(0)
        return a, b

    def _groups(self) -> dict[Tensor, Group]:
        return {parameter: group for group in self._optimizer.param_groups for parameter in group["params"]}

    def _factors(self) -> dict[int, float]:
        """Each group's step factor times its share of the largest rate, by the group's id."""
        groups = self._optimizer.param_groups
        rates = [float(group["lr"]) for group in groups]
        if not any(rates):  # at the start of a warm-up or the end of a decay, where the scheduler keeps the ratios
            rates = [float(group.get("initial_lr", 1)) for group in groups]
        shares = (rate / (max(rates) or 1) for rate in rates)
        return {id(g): share * step_factor(self._optimizer, g) for g, share in zip(groups, shares, strict=True)}

    @torch.no_grad()
    def _sums(
        self, parameter: Tensor, group: Group, moments: GradMoments, size: int, gain: float, profile: Tensor | None
    ) -> list[Tensor]:
        """One parameter's sum(g)' P sum(g) and sum_i g_i' P g_i. It overwrites the `moments`."""
        total, squares, state = moments.total, moments.squares, self._optimizer.state.get(parameter, {})
        if moments.is_table:  # most rows of a vocabulary are in no sample of the probe
            rows = squares.sum(1).nonzero()[:, 0]
            state = {key: value[rows] if key in _ENTRY_STATE else value for key, value in state.items()}
            parameter, total, squares = parameter[rows], total[rows], squares[rows]
            profile = None if profile is None else profile[rows]
        given = GradMoments(total, squares)
        if profile is not None:
            given = GradMoments(total * profile, squares * profile**2)
            total.mul_(profile.sqrt())
            squares.mul_(profile)
        if type(self._optimizer) is SGD:
            return [total.square_().sum(), squares.sum()]
        v, bias = self._next_square(parameter, group, state, given, size, gain)
        divisor = v.sqrt_().add_(group["eps"] * bias**0.5)  # correcting the sums for the bias saves a pass over v
        return [each.div_(divisor).sum() * bias**0.5 for each in (total.square_(), squares)]

    def _next_square(
        self, weights: Tensor, group: Group, state: State, moments: GradMoments, size: int, gain: float
    ) -> tuple[Tensor, float]:
        """The optimiser's v after a step on `size` samples drawn from the probe, and the bias that it divides v by.

        The expected square of such a batch's gradient is the square of the mean, plus the variance over `size`.
        """
        total, is_adam = moments.total, type(self._optimizer) is not RMSprop
        keep = float(group["betas"][1] if is_adam else group["alpha"])
        v = torch.addcmul(moments.squares, total, total, value=1 - 1 / size).mul_((1 - keep) * (gain / size) ** 2)
        decay = 0 if group.get("decoupled_weight_decay", type(self._optimizer) is AdamW) else group["weight_decay"]
        if decay:  # it is added to the gradient, and so to its mean
            v.addcmul_(weights, total.mul(2 * gain / size).add_(weights, alpha=decay), value=(1 - keep) * decay)
        if state:
            v.add_(state["exp_avg_sq" if is_adam else "square_avg"], alpha=keep)
        if state and group.get("amsgrad"):
            v.clamp_min_(state["max_exp_avg_sq"])
        if group.get("centered"):
            mean = total.mul(gain / size).add_(weights, alpha=decay).mul_(1 - keep)
            if state:
                mean.add_(state["grad_avg"], alpha=keep)
            v.addcmul_(mean, mean, value=-1)
        if decay or group.get("centered"):  # rounding may have left a difference below zero
            v.clamp_min_(0)
        return v, 1 - keep ** (float(state.get("step", 0)) + 1) if is_adam else 1
