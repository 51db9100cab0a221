"""Label-gradient alignment (Mok et al., 2022), of the network as the recipe trained it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gene_nas.metrics.baselines.specimen import Specimen

_IMAGES = 256


def lga(specimen: Specimen) -> dict[str, float]:
    assert specimen.trained is not None
    return {"lga": alignment(specimen.trained, *specimen.images(_IMAGES, specimen.recipe.resolution))}


def alignment(model: nn.Module, inputs: Tensor, labels: Tensor) -> float:
    """The cosine between J J' and the matrix of +1 for equal labels and -1 for others, each less its mean.

    J_i is the gradient of sample i's summed logits in evaluation mode, without the last linear layer.
    """
    *_, classifier = (module for module in model.eval().modules() if isinstance(module, nn.Linear))
    body = [p for p in model.parameters() if p.requires_grad and all(p is not own for own in classifier.parameters())]
    jacobian = inputs.new_empty(len(inputs), sum(p.numel() for p in body))
    for row, image in zip(jacobian, inputs.split(1), strict=True):
        gradients = torch.autograd.grad(model(image).sum(), body, materialize_grads=True)
        row.copy_(torch.cat([g.flatten() for g in gradients]))
    kernel, same = (jacobian @ jacobian.T).double().flatten(), (labels[:, None] == labels).double().flatten()
    return F.cosine_similarity(kernel - kernel.mean(), same - same.mean(), dim=0).item()
