"""SynFlow (Tanaka et al., 2020) and LogSynFlow (Cavagnero et al., 2023).

R is the sum of the logits for an image of ones, with absolute weights and no BatchNorm. SynFlow sums w dR/dw over
the weights of convolutions and linear layers, and LogSynFlow sums w log(1 + dR/dw).
"""

import torch
from torch import Tensor, nn

from gene_nas.metrics.baselines.specimen import Specimen


def synflow(specimen: Specimen) -> dict[str, float]:
    image, _ = specimen.images(1, specimen.shape.resolution)
    return flows(specimen.network(), image.new_ones(image.shape))


def flows(model: nn.Module, ones: Tensor) -> dict[str, float]:
    """This uses the model up. It runs in float64, since R overflows float32."""
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            model.set_submodule(name, nn.Identity())
    for parameter in model.double().eval().requires_grad_().parameters():
        parameter.data.abs_()
    weights = [module.weight for module in model.modules() if isinstance(module, nn.Conv2d | nn.Linear)]
    gradients = torch.autograd.grad(model(ones.double()).sum(), weights, materialize_grads=True)
    w, g = (torch.cat([each.detach().flatten() for each in tensors]) for tensors in (weights, gradients))
    return {"synflow": (w @ g).item(), "logsynflow": (w @ g.log1p()).item()}
