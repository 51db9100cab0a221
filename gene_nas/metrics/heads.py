"""Linear heads on frozen features: a quick one that screens, and the one that a model keeps."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_PENALTIES = torch.logspace(-2.5, 1.5, 9, dtype=torch.float64)  # of ridge regression, for each feature
_RIDGE_SHARPNESS = torch.logspace(0.3, 1.8, 16)  # the factors that may turn its outputs into logits
_LOGISTIC_SHARPNESS = torch.logspace(-1, 0.3, 27)
_LOGISTIC_PENALTY = 0.01  # for each feature
_LOGISTIC_ITERATIONS = 100
_FOLDS = 4
_NOISE_FLOOR = 0.1  # of the median deviation: a feature that hardly varies is not blown up


class Head(NamedTuple):
    """The linear map `(features - centre) @ weight + bias`."""

    centre: Tensor
    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return (features - self.centre) @ self.weight + self.bias


def standardised(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return features of mean 0 and a deviation near 1, with the centre and the scale that they lost."""
    centre = features.mean(0)
    deviation = features.std(0, correction=0)
    scale = (deviation.square() + (_NOISE_FLOOR * deviation.median()).square()).sqrt().clamp_min(1e-6)
    return (features - centre).div_(scale), centre, scale


def ridge_head(features: Tensor, targets: Tensor) -> tuple[Head, Tensor]:
    """Fit a ridge regression to rows of numbers, with the penalty that predicts left-out samples best.

    Returns:
        The head, and each sample's prediction by a fit to all the others. Those follow from one decomposition.

    >>> features = torch.randn(100, 3)
    >>> head, left_out = ridge_head(features, 2 * features[:, :1] + 1)
    >>> torch.allclose(left_out, 2 * features[:, :1] + 1, atol=0.01)
    True
    """
    inputs, centre, scale = standardised(features.double())
    bias = targets.double().mean(0)
    centred = targets - bias
    components, energies = _principal_components(inputs)
    loadings = components.T @ centred
    squares = components.square()

    def errors(penalty: Tensor) -> tuple[Tensor, Tensor]:
        """Return the errors of the fit to all samples, and those of leaving each out."""
        inverse = 1 / (energies + penalty)
        residuals = centred - components @ (inverse[:, None] * loadings)
        leverage = squares @ inverse + 1 / len(inputs)
        return residuals, residuals / (1 - leverage[:, None]).clamp_min(1e-9)

    penalty = min(_PENALTIES * inputs.shape[1], key=lambda each: errors(each)[1].square().mean().item())
    residuals, left_out_errors = errors(penalty)
    weight = inputs.T @ residuals / penalty / scale[:, None]
    return Head(centre.float(), weight.float(), bias.float()), (targets - left_out_errors).float()


def _principal_components(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the samples' coordinates along each principal axis, and the sum of their squares on each."""
    if inputs.shape[1] <= len(inputs):
        energies, axes = torch.linalg.eigh(inputs.T @ inputs)
        return inputs @ axes, energies.clamp_min(0)
    energies, directions = torch.linalg.eigh(inputs @ inputs.T)
    return directions * energies.clamp_min(0).sqrt(), energies.clamp_min(0)


def left_out_loss(features: Tensor, targets: Tensor, classes: int | None, class_weights: Tensor | None) -> float:
    """Return a ridge head's loss on samples that it was not fitted to: cross-entropy, or else the squared error."""
    if classes is None:
        return F.mse_loss(ridge_head(features, targets)[1], targets).item()
    _, scores = ridge_head(features, F.one_hot(targets, classes).float())
    return min(F.cross_entropy(factor * scores, targets, class_weights).item() for factor in _RIDGE_SHARPNESS)


def fit_head(features: Tensor, targets: Tensor, classes: int | None, class_weights: Tensor | None) -> Head:
    """Fit the head that a model keeps: a logistic regression for classes, and else a ridge regression.

    A weak penalty classifies best and is too sure, so the logits are scaled as suits a quarter that was held out.
    """
    if classes is None:
        return ridge_head(features, targets)[0]
    inputs, centre, scale = standardised(features)
    is_held = targets.argsort(stable=True).argsort() % _FOLDS == 1  # a quarter of each class
    weight = torch.zeros(inputs.shape[1], classes)
    bias = torch.zeros(classes)
    weight, bias = _logistic(inputs[~is_held], targets[~is_held], class_weights, weight, bias)
    logits = inputs[is_held] @ weight + bias
    factor = min(_LOGISTIC_SHARPNESS, key=lambda each: F.cross_entropy(each * logits, targets[is_held], class_weights))
    weight, bias = _logistic(inputs, targets, class_weights, weight, bias)
    return Head(centre, factor * weight / scale[:, None], factor * bias)


@torch.enable_grad()
def _logistic(
    inputs: Tensor, targets: Tensor, class_weights: Tensor | None, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Fit a logistic regression, from this start."""
    weight = weight.clone().requires_grad_()
    bias = bias.clone().requires_grad_()
    penalty = _LOGISTIC_PENALTY * inputs.shape[1] / len(inputs)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=_LOGISTIC_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(inputs @ weight + bias, targets, class_weights) + penalty / 2 * weight.square().sum()
        loss.backward()
        return loss.detach()

    optimizer.step(objective)
    return weight.detach(), bias.detach()
