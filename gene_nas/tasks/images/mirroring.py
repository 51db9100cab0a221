"""Finding out whether a mirrored image keeps its class, as a photo of a cat does and a digit or an arrow does not."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from gene_nas.tasks.images.image_set import WHITE, ImageSet

_MOST_IMAGES, _SIDE, _FOLDS = 2000, 12, 4
_STANDARD_ERRORS = 3


def mirroring_keeps_class(data: ImageSet) -> bool:
    """Return False if a linear classifier of thumbnails is clearly worse on unseen images once they are mirrored.

    It sees only coarse shapes in fixed places. Small print in a large picture escapes it.
    """
    from sklearn.linear_model import RidgeClassifier  # a second's import, which no worker needs
    from sklearn.model_selection import KFold

    if len(data) < 2 * _FOLDS:
        return True
    picks = np.random.RandomState(0).permutation(len(data))[:_MOST_IMAGES]
    images = (torch.tensor(data.images[pick]).permute(2, 0, 1) / WHITE for pick in picks)
    thumbnails = torch.stack([F.adaptive_avg_pool2d(image, _SIDE) for image in images])
    thumbnails = (thumbnails - thumbnails.mean()) / (thumbnails.std() + 1e-6)
    plain, mirrored = (each.flatten(1).double().numpy() for each in (thumbnails, thumbnails.flip(3)))
    labels, lost, gained = data.labels[picks], 0, 0
    for known, unseen in KFold(_FOLDS).split(plain):
        classifier = RidgeClassifier(alpha=plain.shape[1]).fit(plain[known], labels[known])
        before, after = (classifier.predict(each[unseen]) == labels[unseen] for each in (plain, mirrored))
        lost, gained = lost + int((before & ~after).sum()), gained + int((after & ~before).sum())
    return lost - gained <= _STANDARD_ERRORS * math.sqrt(lost + gained)  # McNemar's test
