"""`convnet`: small convolutional networks for images."""

from __future__ import annotations

from typing import TYPE_CHECKING

from search_spaces.choices import Choices
from search_spaces.protocol import TaskShape

if TYPE_CHECKING:
    from search_spaces.space import Built


def convnet(trial: Choices, task: TaskShape) -> Built:
    """Build a network of three stages, each at half the resolution of the last, with its AdamW optimiser.

    The choices are the depth, the first stage's width and its growth, the first kernel, the block, the way of
    downsampling, and the learning rate. The networks have from about 1,500 to about 400,000 parameters.
    """
    import torch

    from search_spaces.convnet.network import ConvNet

    width, growth = trial.suggest_int("width", 8, 48, step=8), trial.suggest_categorical("growth", [1.0, 1.5, 2.0])
    depth = trial.suggest_int("depth", 3, 6)
    model = ConvNet(
        task,
        widths=[8 * round(width * factor / 8) for factor in (1, growth, growth)],
        depth=depth,
        kernel=trial.suggest_categorical("kernel", [3, 5]),
        block=trial.suggest_categorical("block", ["plain", "residual", "separable"]) if depth > 3 else "plain",
        downsampling=trial.suggest_categorical("downsampling", ["max", "stride"]),
    )
    lr = trial.suggest_float("lr", 5e-3, 2e-2, log=True)
    return model, torch.optim.AdamW(model.parameters(), lr, weight_decay=0.3, fused=True)
