"""SynFlow (Tanaka et al., 2020) and LogSynFlow (Cavagnero et al., 2023).

R is the sum of the logits for an input of ones, in the pass that `linearised` describes. SynFlow sums w dR/dw over
the weights of convolutions, linear maps, embeddings and recurrent layers, and LogSynFlow sums w log(1 + dR/dw).
"""

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from gene_nas.devices import float64_device
from gene_nas.errors import UserError
from gene_nas.gradients.samples import Samples, apply, call, tensors
from gene_nas.metrics.baselines.linearised import Linearised
from gene_nas.metrics.baselines.operations import require_visible_operations
from gene_nas.metrics.metric import Candidate
from gene_nas.metrics.new_networks import collector_paused, moved
from gene_nas.metrics.outputs import predictions

_BATCH_NORMS, _IDENTITY = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d), nn.Identity()


@collector_paused()
def synflow(candidate: Candidate) -> dict[str, float]:
    """Measure `synflow` and `logsynflow` of a new full-size network."""
    sample, _ = candidate.samples(1, candidate.shape.resolution)
    return flows(candidate.network(), sample)


@torch.enable_grad()
def flows(model: nn.Module, sample: Samples) -> dict[str, float]:
    """Compute both flows, in float64 since R overflows float32. The model is of no use afterwards.

    Args:
        model: Any module.
        sample: A batch of one. Its floats are replaced by ones. Token ids and masks stay as they are.

    Raises:
        UserError: The model is TorchScript, or applies no weight in a product.

    >>> layer = nn.Linear(2, 1, bias=False)
    >>> layer.weight.data = torch.tensor([[3.0, -4.0]])
    >>> flows(layer, torch.zeros(1, 2))["synflow"]
    7.0
    """
    require_visible_operations(model, "SynFlow")
    if (place := float64_device(device := tensors(sample)[0].device)) != device:
        model, sample = moved(model, place), apply(lambda tensor: tensor.to(place), sample)
    for module in model.modules():
        for name, child in module._modules.items():
            if type(child) in _BATCH_NORMS:  # the mode would pass them by too, but more slowly
                module._modules[name] = _IDENTITY
        if isinstance(module, nn.RNNBase):  # which refuses an input of another precision than its weights
            module.double()
    mode, ones = Linearised(model.eval()), apply(_ones, sample)
    with mode:
        outputs = call(model, ones)
    total, weights = predictions(outputs).sum(), list(mode.weights.values())
    if not (weights and total.requires_grad):
        raise UserError("SynFlow is not defined for this model: no convolution or linear map leads to its output")
    # Given edges, `grad` leaves the mode on, which activation checkpointing needs to repeat its part of the pass.
    end, starts = get_gradient_edge(total), [get_gradient_edge(each) for each in weights]
    with mode:
        gradients = torch.autograd.grad([end], starts, allow_unused=True)
    terms = [total.new_zeros(2)]
    for weight, gradient in zip(weights, gradients, strict=True):
        if gradient is not None:
            w, g = weight.detach(), gradient.abs()
            terms += [torch.stack([(w * g).sum(), g.log1p_().mul_(w).sum()])]
    flow, damped = torch.stack(terms).sum(0).tolist()
    return {"synflow": flow, "logsynflow": damped}


def _ones(tensor: Tensor) -> Tensor:
    if not tensor.is_floating_point():
        return tensor
    return tensor.new_ones(tensor.shape, dtype=torch.float64, requires_grad=True).clone()  # may be changed in place
