"""SWAP (Peng et al., 2024): how many distinct patterns of on and off the units show across 16 samples.

The units are those of NASWOT. The paper's regulariser, which favours a chosen size of model, is left out.
"""

import torch
from torch import Tensor, nn

from gene_nas.gradients.samples import Samples, count, tensors
from gene_nas.metrics.baselines.naswot import distinct, visit_units
from gene_nas.metrics.metric import Candidate

_SAMPLES = 16


def swap(candidate: Candidate) -> dict[str, float]:
    """Measure `swap` of a new full-size network."""
    inputs, _ = candidate.samples(_SAMPLES, candidate.shape.resolution)
    return {"swap": unit_patterns(candidate.network(literal=True), distinct(inputs))}


def unit_patterns(model: nn.Module, inputs: Samples) -> int:
    """Count the distinct patterns across a few samples. Each is read as a binary number, and ticked off in a table."""
    device = tensors(inputs)[0].device
    places = torch.tensor([2.0**place for place in range(count(inputs))], dtype=torch.float32, device=device)
    seen = torch.zeros(2 ** count(inputs), dtype=torch.bool, device=device)

    def tick(active: Tensor) -> None:
        seen.index_fill_(0, (places @ active.float()).long(), True)

    visit_units(model, inputs, tick)
    return int(seen.sum())
