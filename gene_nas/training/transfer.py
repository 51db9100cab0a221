"""Making a pretrained candidate ready for its task: it may learn a teacher's features, and then it gets its head."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gene_nas.gradients.samples import tensors
from gene_nas.metrics.frozen import at_most, encoded, frozen_features, head_targets
from gene_nas.metrics.heads import fit_head, ridge_head, standardised
from gene_nas.metrics.metric import Candidate
from gene_nas.metrics.validation import evaluate
from gene_nas.tasks.task import reference_tensor
from gene_nas.training.trainer import Trainer, end_training
from search_spaces.tuning import adamw, relative_groups

_CALIBRATING_SAMPLES = 32
_DISTILLING_RATE = 8e-3  # of the weights' size: features are a richer target than labels, and bear more than a tuning


def fit_to_task(candidate: Candidate, model: nn.Module, most_samples: int | None = None) -> None:
    """Fit a new model's head to the training samples, if the space says that it is pretrained."""
    transfer = candidate.space.transfer(candidate.arch)
    if transfer is None:
        return
    network: Any = next(layer for layer in model.modules() if hasattr(layer, "set_head"))
    samples = at_most(candidate.task.train, most_samples)
    network.calibrate(*tensors(candidate.samples(min(len(samples), _CALIBRATING_SAMPLES), model=model)[0]))
    if transfer.teacher:
        taught = frozen_features(replace(candidate, arch=transfer.teacher), samples)
        (features,) = encoded(network.encoder, candidate, samples)
        _distil(candidate, _Pupil(network, features, standardised(taught)[0]), samples)
        (features,) = encoded(network.encoder, candidate, samples)
    else:
        features = frozen_features(candidate, samples)
    network.set_head(*fit_head(features, *head_targets(candidate, samples)))
    end_training(model)


class _Pupil(nn.Module):
    """A network's features, mapped to a teacher's by the linear map that suits them at the start."""

    centre: Tensor
    weight: Tensor
    bias: Tensor
    taught: Tensor

    def __init__(self, network: Any, features: Tensor, taught: Tensor) -> None:
        super().__init__()
        self.network = network
        projection, _ = ridge_head(features, taught)
        for name, tensor in {**projection._asdict(), "taught": taught}.items():
            self.register_buffer(name, tensor)

    def forward(self, *inputs: Tensor, **named_inputs: Tensor) -> Tensor:
        return (self.network.features(*inputs, *named_inputs.values()) - self.centre) @ self.weight + self.bias

    def loss(self, outputs: Tensor, places: Tensor) -> Tensor:
        """Compare with the teacher's features for the samples at these places."""
        return F.mse_loss(outputs, self.taught[places.long()])


def _distil(candidate: Candidate, pupil: _Pupil, samples: Any) -> None:
    """Train by the candidate's recipe, on batches whose targets are the places of their samples."""
    numbered = candidate.task.trained_on(replace(samples, labels=np.arange(len(samples))))
    recipe = replace(candidate.recipe, overrides_lr=False)
    pupil.to(candidate.device)
    optimizer = adamw(relative_groups((each for each in pupil.parameters() if each.requires_grad), _DISTILLING_RATE))
    batches = numbered.batches(recipe, candidate.seed, reference_tensor(pupil))
    trainer = Trainer(pupil, optimizer, pupil.loss, batches, recipe, candidate.seed)
    trainer.train_until(trainer.total_steps)


def assess_frozen(candidate: Candidate, samples: Any, metric: str) -> dict[str, Any] | None:
    """Fit a pretrained candidate's head alone, and assess it on one of the task's sets."""
    task = candidate.task
    head = fit_head(frozen_features(candidate, task.train), *head_targets(candidate, task.train))
    targets, _, _ = head_targets(candidate, samples)
    outputs = head(frozen_features(candidate, samples))
    loss_fn = task.loss(candidate.recipe, torch.device("cpu"))
    evaluation = evaluate(nn.Identity(), [(outputs, targets)], loss_fn, task.interface(candidate.recipe))
    return evaluation.assessment(metric, task, samples)
