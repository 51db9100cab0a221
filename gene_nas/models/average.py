"""Several networks as one module, which gives the weighted mean of their predictions."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gene_nas.gradients.losses import logits
from gene_nas.gradients.samples import apply
from gene_nas.tasks.interface import Interface


class Average(nn.Module):
    """An ensemble of any modules that take the same inputs, and give what the interface says.

    Numbers are averaged as they are. For classes the probabilities are averaged, and the result is again logits.

    Args:
        members: The modules.
        weights: A positive number for each. Only their ratios matter.
        interface: What each member gives.

    >>> from search_spaces import TaskShape
    >>> interface = Interface(shape=TaskShape((2,), 2), gives="logits")
    >>> average = Average([nn.Identity(), nn.Threshold(100, 0)], [1, 1], interface)
    >>> average(torch.tensor([[0.9, 0.1]]).log()).softmax(1)
    tensor([[0.7000, 0.3000]])
    """

    def __init__(self, members: Sequence[nn.Module], weights: Sequence[float], interface: Interface) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.weights = list(weights)
        self._interface = interface

    def forward(self, *inputs: Any, **named_inputs: Any) -> Tensor:
        outputs = []
        for member in self.members:
            own, named = apply(Tensor.clone, (inputs, named_inputs))  # a member may change its inputs
            outputs.append(logits(member(*own, **named)))
        return mean_outputs(outputs, self.weights, self._interface)


def averaged_network(networks: Sequence[nn.Module], weights: Sequence[float], interface: Interface) -> nn.Module:
    """Return the networks' `Average`, or the network itself if there is only one."""
    return networks[0] if len(networks) == 1 else Average(networks, weights, interface)


def mean_outputs(outputs: Sequence[Tensor], weights: Sequence[float], interface: Interface) -> Tensor:
    """Return what an `Average` gives, from what its members give."""
    shares = [weight / sum(weights) for weight in weights]
    if interface.gives != "logits":
        terms = [share * each.reshape_as(outputs[0]) for share, each in zip(shares, outputs, strict=True)]
        return torch.stack(terms).sum(0)
    rows = [each.reshape(-1, interface.shape.outputs) for each in outputs]
    if interface.shape.outputs > 1:
        return _log_mean_probabilities(rows, shares)
    both = _log_mean_probabilities([torch.cat([torch.zeros_like(each), each], 1) for each in rows], shares)
    return (both[:, 1] - both[:, 0]).reshape_as(outputs[0])


def _log_mean_probabilities(rows: Sequence[Tensor], shares: Sequence[float]) -> Tensor:
    terms = [each.log_softmax(1) + math.log(share) for each, share in zip(rows, shares, strict=True)]
    return torch.stack(terms).logsumexp(0)
