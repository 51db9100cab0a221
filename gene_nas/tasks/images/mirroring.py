"""Finding out whether mirroring is a safe augmentation, as it is for cats and dogs, and is not for digits or arrows.

An image's features have a symmetric part, which a mirror leaves alone, and an antisymmetric part, which it negates.
A network that is trained on mirrored images loses what the second part says about the class. So mirroring is safe if
the symmetric part tells every two classes apart, and the antisymmetric part says less.

The first condition asks for evidence. Two classes that differ only by a mark too small for these features fail it.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gene_nas.tasks.images.batches import resized
from gene_nas.tasks.images.image_set import ImageSet

_FEWEST_PER_CLASS = 10
_MOST_PER_CLASS = 250
_MOST_IMAGES = 25_000
_SHORTEST_SIDE = 8
_LONGEST_SIDE = 64
_CHUNK = 64  # images
_FILTERS = 16
_GRIDS = (4, 3)  # the cells along a side over which responses are averaged, at full and at half size
_FOLDS = 5
_RIDGE = 0.2  # for each feature
_LEAST_VARIANCE = 1e-12  # of scores, so that rounding does not part images that are all alike
_ERRORS_FOR_EACH_PAIR = 2  # standard errors by which two classes must be apart
_ERRORS_FOR_MOST_PAIRS = 4  # so that chance does not part a set of few classes
_TELLING_DISTANCE = 1.5  # at which a threshold puts three of four images into the right class


class Separation(NamedTuple):
    """For each pair of classes, the distance between their mean scores in standard deviations, and its error."""

    distance: np.ndarray
    error: np.ndarray


def mirroring_is_safe(data: ImageSet) -> bool:
    """Return whether these images show that no two of their classes are told apart by left and right."""
    picks = _sample(data.labels)
    _, labels, counts = np.unique(data.labels[picks], return_inverse=True, return_counts=True)
    if len(counts) < 2 or counts.min() < _FEWEST_PER_CLASS:
        return False
    plain, mirrored = _features_both_ways(data, picks)
    symmetric = _separation(plain + mirrored, labels)
    significance = symmetric.distance / symmetric.error
    if significance.min() < _ERRORS_FOR_EACH_PAIR or np.median(significance) < _ERRORS_FOR_MOST_PAIRS:
        return False
    antisymmetric = _separation(plain - mirrored, labels)
    at_least = antisymmetric.distance - _ERRORS_FOR_EACH_PAIR * antisymmetric.error
    allowed = np.minimum(symmetric.distance, _TELLING_DISTANCE)
    return bool((at_least < allowed).all())


def _sample(labels: np.ndarray) -> np.ndarray:
    """Return the places of evenly spaced images of each class, one class after the other."""
    classes = np.unique(labels)
    most = min(_MOST_PER_CLASS, _MOST_IMAGES // len(classes))
    picks = []
    for label in classes:
        members = np.flatnonzero(labels == label)
        picks.append(members[np.linspace(0, len(members) - 1, min(most, len(members))).astype(int)])
    return np.concatenate(picks)


def _features_both_ways(data: ImageSet, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a row of features for each picked image, and one for its mirror image."""
    height, width = np.clip(data.image_size(), _SHORTEST_SIDE, _LONGEST_SIDE).tolist()
    filters = _edge_filters()
    plain = []
    mirrored = []
    for start in range(0, len(picks), _CHUNK):
        images = torch.from_numpy(data.images[picks[start : start + _CHUNK]])
        pixels = resized(images.permute(0, 3, 1, 2).float(), (height, width)).expand(-1, 3, -1, -1)
        plain.append(_features(pixels, filters))
        mirrored.append(_features(pixels.flip(3), filters))
    return torch.cat(plain).numpy(), torch.cat(mirrored).numpy()


def _edge_filters() -> Tensor:
    """Return fixed random filters of 3 x 3 pixels, which respond to changes of brightness and a little to colour."""
    weights = np.random.RandomState(0).randn(_FILTERS, 3, 3, 3)
    weights = weights.mean(1, keepdims=True) + 0.3 * weights
    return torch.from_numpy(weights - weights.mean((2, 3), keepdims=True)).float()


def _features(pixels: Tensor, filters: Tensor) -> Tensor:
    """Return a thumbnail, each filter's mean response by region, and its peak, which finds a mark anywhere."""
    parts = [F.adaptive_avg_pool2d(pixels, _GRIDS[0]), pixels.std((2, 3))]
    for cells in _GRIDS:
        responses = F.conv2d(pixels.contiguous(memory_format=torch.channels_last), filters).relu_()
        parts.append(F.adaptive_avg_pool2d(responses, cells).sqrt())
        parts.append(F.adaptive_max_pool2d(responses, 1))
        pixels = F.avg_pool2d(pixels, 2, ceil_mode=True)
    return torch.cat([part.flatten(1) for part in parts], 1)


def _separation(features: np.ndarray, labels: np.ndarray) -> Separation:
    """Measure how far a linear classifier of the features parts each two classes, on images that it has not seen."""
    scores = _unseen_scores(features, labels)
    margins = np.take_along_axis(scores, labels[:, None], 1) - scores  # of an image's own class over each other
    by_class = [margins[labels == label] for label in range(scores.shape[1])]
    means = np.stack([each.mean(0) for each in by_class])
    variances = np.stack([each.var(0, ddof=1) for each in by_class]) + _LEAST_VARIANCE
    counts = np.bincount(labels)
    first, second = np.triu_indices(len(counts), 1)
    deviation = np.sqrt((variances[first, second] + variances[second, first]) / 2)
    error = np.sqrt(variances[first, second] / counts[first] + variances[second, first] / counts[second])
    return Separation((means[first, second] + means[second, first]) / deviation, error / deviation)


def _unseen_scores(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each image's score for each class, from a linear discriminant that was fitted to the other folds.

    The labels are sorted. A fold is a run of neighbours in each class, since those are often shots of one scene.
    """
    standardised = (features - features.mean(0, dtype=float)) / (features.std(0) + 1e-3)
    counts = np.bincount(labels)
    folds = np.concatenate([np.arange(count) * _FOLDS // count for count in counts])
    scores = np.empty((len(labels), len(counts)))
    for fold in range(_FOLDS):
        is_known = folds != fold
        weights, biases = _fit_discriminant(standardised[is_known], labels[is_known])
        scores[~is_known] = standardised[~is_known] @ weights + biases
    return scores


def _fit_discriminant(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and the biases of linear discriminant analysis, with a ridge and equally likely classes."""
    means = np.stack([features[labels == label].mean(0) for label in np.unique(labels)])
    residuals = features - means[labels]
    covariance = residuals.T @ residuals + _RIDGE * features.shape[1] * np.eye(features.shape[1])
    weights = np.linalg.solve(covariance / len(features), means.T)
    return weights, -(means * weights.T).sum(1) / 2
