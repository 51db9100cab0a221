"""MeCo (Jiang, Wang and Bie, 2023): the sum over layers of the smallest eigenvalue of the channels' correlations.

The layers are NEAR's, where the authors count every module, containers included. The correlations are taken over the
positions of one sample, such as its pixels or its tokens.
"""

import torch
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.gradients.samples import Samples
from gene_nas.metrics.baselines import operations
from gene_nas.metrics.baselines.layer_outputs import spectra, visit_outputs
from gene_nas.metrics.metric import Candidate


def meco(candidate: Candidate) -> dict[str, float]:
    """Measure `meco` of a new full-size network, on one sample."""
    sample, _ = candidate.samples(1, candidate.shape.resolution)
    return {"meco": smallest_eigenvalues(candidate.network(literal=True), sample)}


def smallest_eigenvalues(model: nn.Module, sample: Samples) -> float:
    """Sum the smallest eigenvalues. A layer adds nothing if a channel is constant, or it has too few positions.

    Raises:
        UserError: The model is TorchScript, or no layer with a weight has several positions, as in a perceptron.
    """
    operations.require_visible_operations(model, "MeCo")
    matrices, most_positions = list[Tensor](), 0

    def add(output: Tensor, is_activation: bool) -> None:
        nonlocal most_positions
        if not is_activation:  # in a perceptron's thresholds, the features would pass for positions
            most_positions = max(most_positions, len(output))
        if len(output) > output.size(1):  # or else the matrix is singular
            matrices.append(_correlations(output))

    visit_outputs(model, sample, add)
    if most_positions < 2:
        raise UserError("MeCo correlates channels over the pixels or tokens of one sample, and no layer has several")
    return sum((eigenvalues[:, 0].sum().item() for eigenvalues in spectra(matrices)), 0.0)


def _correlations(output: Tensor) -> Tensor:
    """Correlate the columns. One that is constant correlates with none, not even with itself."""
    shifted = output.to(torch.promote_types(output.dtype, torch.float32)) - output[0]  # a constant is now exactly zero
    centred = shifted.sub_(shifted.mean(0))
    products = centred.T @ centred
    scales = products.diagonal().rsqrt().nan_to_num(torch.nan, 0)
    return products * scales * scales[:, None]
