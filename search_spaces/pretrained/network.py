"""The networks of the space `pretrained`. Saved models hold these tensors' names, so they must not change."""

import torch
from torch import Tensor, nn

from search_spaces.pretrained.encoders import Encoder
from search_spaces.pretrained.int8 import calibrate
from search_spaces.tuning import adamw, relative_groups

_DROPOUT = 0.3


class ImageNetwork(nn.Module):
    """An encoder and a linear head.

    The head is fitted to the frozen features and then stays as it is, while a tuning moves the last blocks to suit it.

    Attributes:
        is_recordable: Whether one recorded pass is known to hold for all inputs, which makes an export far quicker.
    """

    centre: Tensor
    is_recordable = False

    def __init__(self, encoder: Encoder, width: int, outputs: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.dropout = nn.Dropout(_DROPOUT)
        self.head = nn.Linear(width, outputs)
        self.register_buffer("centre", torch.zeros(width))

    def features(self, *inputs: Tensor) -> Tensor:
        return self.encoder(*inputs)[-1]

    def calibrate(self, *inputs: Tensor) -> None:
        """Fit any rounding of the activations to a batch of samples."""
        calibrate(self.encoder, *inputs)

    @torch.no_grad()
    def set_head(self, centre: Tensor, weight: Tensor, bias: Tensor) -> None:
        """Predict `(features - centre) @ weight + bias`."""
        self.centre.copy_(centre)
        self.head.weight.copy_(weight.T)
        self.head.bias.copy_(bias)

    def _predict(self, *inputs: Tensor) -> Tensor:
        return self.head(self.dropout(self.features(*inputs) - self.centre))

    def forward(self, images: Tensor) -> Tensor:
        return self._predict(images)

    def tuning_optimizer(self, frozen_blocks: int) -> torch.optim.Optimizer:
        """Freeze all but the matrices and kernels beyond the first blocks, and return the optimiser of those.

        The encoder stays in evaluation mode, since a few small batches would spoil BatchNorm's statistics.
        """
        self.requires_grad_(False)
        self.encoder.eval()
        weights = [each for each in self.encoder.blocks[frozen_blocks:].parameters() if each.ndim > 1]
        for weight in weights:
            weight.requires_grad_(True)
        return adamw(relative_groups(weights))


class TextNetwork(ImageNetwork):
    """The same for tokens, under the names that a tokenizer gives them."""

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:  # type: ignore[override]
        return self._predict(input_ids, attention_mask)
