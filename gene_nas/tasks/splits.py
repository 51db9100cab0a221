"""Stratified splits of a set of samples."""

import numpy as np

_VALUE_BINS = 10


def strata(labels: np.ndarray | None, size: int, are_classes: bool) -> np.ndarray:
    """Return a group for each sample: its class, or the decile of its number. Other targets form one group."""
    if labels is None or (not are_classes and labels.size != size):
        return np.zeros(size, int)
    if labels.size != size:
        return labels.argmax(1) if labels.ndim == 2 and labels.dtype.kind == "f" else np.zeros(size, int)
    if are_classes:
        return labels.ravel()
    return labels.ravel().argsort(kind="stable").argsort() * max(1, min(_VALUE_BINS, size // 10)) // size


def hold_out(groups: np.ndarray, share: float) -> np.ndarray:
    """Mark that share of each group, which keeps at least one sample.

    All seeds and models get one split, and the samples of a smaller share are among those of a larger one.

    >>> int(hold_out(np.arange(30) % 3, 0.2).sum())
    6
    """
    order = np.random.RandomState(0).permutation(len(groups))
    order = order[groups[order].argsort(kind="stable")]
    held = np.zeros(len(groups), bool)
    for members in np.split(order, np.unique(groups[order], return_index=True)[1][1:]):
        held[members[1:][: round(share * len(members))]] = True
    return held
