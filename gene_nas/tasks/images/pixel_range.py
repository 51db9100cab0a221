"""Finding which values stand for black and white in images that are not 8-bit.

A marker of missing data, such as -9999, or a hot pixel must not set the scale, or the other pixels lose their contrast.
Such outliers are told by a gap: no value lies between them and the rest, over twice the width of the rest. The long
tail of a star field or a spectrum has no such gap, and is kept.
"""

from collections.abc import Callable

import numpy as np

from gene_nas.errors import UserError
from gene_nas.tasks.images.image_set import WHITE

Range = tuple[float, float]
Reader = Callable[[int], np.ndarray]  # from an image's place to its finite values

_GAP = 2  # in widths of the values on its inner side
_SAMPLED_IMAGES, _SAMPLED_VALUES = 128, 2048
_RARE = 0.01  # of all values
_MOST_MARKERS = 8  # more distinct values than this are a picture


def conventional_range(low: float, high: float, whole: bool) -> Range:
    """Return black and white for values from `low` to `high`: 0 and 1, 0 and 255 if they are whole, or themselves."""
    if low >= 0 and high <= 1:
        return 0, 1
    if low >= 0 and high <= WHITE and whole:
        return 0, WHITE
    return low, high


def typical_range(read: Reader, count: int) -> Range:
    """Return the least and the greatest value of a sample of `count` images, short of any gap."""
    random, sample = np.random.RandomState(0), []
    for place in range(0, count, count // _SAMPLED_IMAGES + 1):
        values = read(place).ravel()
        sample.append(values if values.size <= _SAMPLED_VALUES else random.choice(values, _SAMPLED_VALUES))
    levels, counts = np.unique(np.concatenate(sample).astype(float), return_counts=True)
    weights = np.minimum(counts, np.median(counts)).cumsum()  # a marker is one level, however much it covers
    low, high = levels[np.searchsorted(weights, weights[-1] * np.array([0.25, 0.75]))]
    return -_edge(-levels[::-1], -high, -low), _edge(levels, low, high)


def find_pixel_range(read: Reader, count: int, source: str) -> Range:
    """Return the values of black and white in `count` images, leaving outliers beyond them.

    Raises `UserError`, naming `source`, if values beyond a gap could as well be the signal as faults.

    >>> images = np.linspace(0, 1, 400).reshape(4, 10, 10)
    >>> images[2, 5, 5] = -9999
    >>> find_pixel_range(images.__getitem__, 4, "the scans")
    (0, 1)
    """
    low, high = typical_range(read, count)
    tails, total, whole = [], 0, True
    for place in range(count):
        values = read(place).astype(float)
        outside = (values < low) | (values > high)
        tails.append(np.unique(values[outside], return_counts=True) if outside.any() else (np.empty(0), np.empty(0)))
        total += values.size
        whole = whole and not (values[~outside] % 1).any()
    places = np.repeat(np.arange(count), [len(levels) for levels, _ in tails])
    levels, counts = map(np.concatenate, zip(*tails, strict=True))

    ends = []
    for sign, inner, outer in ((-1, high, low), (1, low, high)):
        end = _edge(np.unique(sign * levels), sign * inner, sign * outer)
        beyond = sign * levels > end
        far = np.unique(sign * levels[beyond])
        if len(far) > 1:
            is_rare = counts[beyond].sum() <= _RARE * total
            in_few_images = len(np.unique(places[beyond])) <= max(2, count / 4)
            are_alike = far[-1] - far[0] <= (far[0] - end) / 4
            if not is_rare and len(far) > _MOST_MARKERS:
                end = float(far[-1])
            elif not (are_alike or (is_rare and in_few_images)):
                first, last = sorted(sign * far[[0, -1]])
                raise UserError(
                    f"most pixels of {source} are from {low:g} to {high:g}, and many images have outliers from "
                    f"{first:g} to {last:g}. If those are faults or mark missing data, give them all one value. "
                    "If they are the signal, compress the range, as numpy.arcsinh does"
                )
        ends.append(sign * end)
    black, white = conventional_range(ends[0], ends[1], whole)
    hides_outliers = (((levels < ends[0]) | (levels > ends[1])) & (levels >= black) & (levels <= white)).any()
    return (ends[0], ends[1]) if hides_outliers else (black, white)


def _edge(levels: np.ndarray, low: float, high: float) -> float:
    """Walk up the sorted `levels` from `high`, and return the last one before a gap."""
    steps = np.concatenate([[high], levels[levels > high]])
    widths = steps[:-1] - low
    gaps = np.flatnonzero((np.diff(steps) > _GAP * widths) & (widths > 0))
    return float(steps[gaps[0] if len(gaps) else -1])
