"""A set of labelled images, as it travels to the workers."""

import difflib
import hashlib
import unicodedata
from dataclasses import dataclass, replace

import numpy as np

from gene_nas.errors import UserError

WHITE = 255

_CHUNK_VALUES = 2**21


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images of one size with their class numbers, and what is needed to normalise them.

    `images` has the shape (count, height, width, 3 or 1). It is uint8, or float32 if the source has more than 256
    levels, and in both 0 is black and 255 is white. A float32 outlier, such as a hot pixel, lies up to 255 beyond them.
    `mean` and `deviation` are on that scale, one for each of the three channels that a network is given.
    """

    images: np.ndarray
    labels: np.ndarray
    classes: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    flips: bool = True  # whether a mirrored image keeps its class
    grey: bool = False  # whether the channels are equal
    pixel_range: tuple[float, float] = (0, WHITE)  # the values of black and white in its source
    skipped: tuple[str, ...] = ()  # the files and folders that gave no image
    class_names: tuple[str, ...] = ()  # by class number; left out, they are the numbers
    shown_size: tuple[int, ...] | None = None  # at which a network with its own preparation sees them

    def __post_init__(self) -> None:
        if not self.class_names:
            object.__setattr__(self, "class_names", tuple(map(str, range(self.classes))))

    def __len__(self) -> int:
        return len(self.labels)

    def image_size(self, resolution: int | None = None) -> tuple[int, int]:
        """Return the height and the width at which a recipe with this `resolution` shows the images."""
        return (resolution, resolution) if resolution else (self.images.shape[1], self.images.shape[2])

    def network_size(self, resolution: int | None) -> tuple[int, int]:
        """Return that size, unless the network has one of its own."""
        if self.shown_size:
            return self.shown_size[0], self.shown_size[1]
        return self.image_size(resolution)

    @property
    def input_size(self) -> tuple[int, int]:
        """The size that a saved model takes. No side is larger than the network's own, if it has one."""
        height, width = map(min, self.image_size(), self.network_size(None))
        return height, width

    def part(self, picks: np.ndarray | slice) -> "ImageSet":
        """Return the images at `picks`, with the classes and the statistics of the whole set."""
        return replace(self, images=self.images[picks], labels=self.labels[picks])

    def with_own_statistics(self) -> "ImageSet":
        """Return the set with the mean and the deviation of these images alone. Outliers do not count in them."""
        measure = _byte_statistics if self.images.dtype == np.uint8 else _float_statistics
        channels = self.images.shape[-1]
        means, deviations = zip(*(measure(self.images[..., channel]) for channel in range(channels)), strict=True)
        return replace(self, mean=means * (3 // channels), deviation=deviations * (3 // channels))

    def fingerprint(self) -> str:
        """Return the SHA-256 of the pixels and the labels, by which a resume recognises its data."""
        digest = hashlib.sha256(np.ascontiguousarray(self.images).data)
        digest.update(self.labels.astype("<i8").tobytes())
        return digest.hexdigest()


def training_set(images: np.ndarray, labels: np.ndarray, pixel_range: tuple[float, float], source: str) -> ImageSet:
    """Make a set of converted images, with classes numbered in the order of their labels.

    Raises `UserError`, naming `source`, if there is only one class.
    """
    names, numbers = _name_classes(labels)
    if len(names) < 2:
        raise UserError(f"{source} has only the class {names[0]!r}: at least two are needed")
    kept = fewest_channels(images)
    grey = kept.shape[-1] == 1
    data = ImageSet(kept, numbers, len(names), (), (), grey=grey, pixel_range=pixel_range, class_names=names)
    return data.with_own_statistics()


def held_out_set(images: np.ndarray, labels: np.ndarray, data: ImageSet, source: str) -> ImageSet:
    """Make a set of converted images with the class numbers and the statistics of the training set `data`.

    It has one channel if neither set has colour. Raises `UserError`, naming `source`, for a class that `data` lacks.
    """
    names, numbers = _name_classes(labels)
    renumbered = np.array([_class_number(name, data, source) for name in names], np.int64)[numbers]
    images = fewest_channels(images)
    if images.shape[-1] < data.images.shape[-1]:
        images = images.repeat(3, axis=-1)
    return replace(data, images=images, labels=renumbered, grey=data.grey and images.shape[-1] == 1, skipped=())


def fewest_channels(images: np.ndarray) -> np.ndarray:
    """Return the images with one channel if none has colour, and as they are otherwise."""
    is_grey = all((chunk == chunk[..., :1]).all() for chunk in _chunks(images))
    return np.ascontiguousarray(images[..., :1] if is_grey else images)


def label_name(label: object) -> str:
    """Return a label as text."""
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return str(label)


def class_key(name: str) -> str:
    """Return what all spellings of a class's name share. macOS may store an accent apart from its letter.

    >>> class_key("cafe\\u0301") == class_key("caf\\u00e9")
    True
    """
    return unicodedata.normalize("NFC", name)


def _name_classes(labels: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the names of the classes in the order of their labels, and each label's place among them."""
    distinct, places = np.unique(labels, return_inverse=True)
    if distinct.dtype.kind == "f":
        distinct = distinct.astype(int)
    names: list[str] = []
    number_by_key: dict[str, int] = {}
    numbers = []
    for name in map(label_name, distinct.tolist()):
        number = number_by_key.setdefault(class_key(name), len(names))
        if number == len(names):
            names.append(name)
        numbers.append(number)
    return tuple(names), np.array(numbers, np.int64)[places]


def _class_number(name: str, data: ImageSet, source: str) -> int:
    keys = list(map(class_key, data.class_names))
    if class_key(name) in keys:
        return keys.index(class_key(name))
    advice = "remove those images"
    by_lower_case = {key.casefold(): key for key in keys}
    if alike := difflib.get_close_matches(class_key(name).casefold(), by_lower_case, n=1, cutoff=0.75):
        advice = f"rename it if it is {by_lower_case[alike[0]]!r}, or else {advice}"
    raise UserError(f"{source} has the class {name!r}, which no training image has: {advice}")


def _chunks(images: np.ndarray) -> list[np.ndarray]:
    step = max(1, _CHUNK_VALUES // images[0].size)
    return np.split(images, range(step, len(images), step))


def _byte_statistics(channel: np.ndarray) -> tuple[float, float]:
    levels = np.arange(WHITE + 1)
    counts = sum(np.bincount(chunk.ravel(), minlength=len(levels)) for chunk in _chunks(channel))
    mean = float(np.average(levels, weights=counts))
    return mean, float(np.average((levels - mean) ** 2, weights=counts) ** 0.5) or 1.0


def _float_statistics(channel: np.ndarray) -> tuple[float, float]:
    counts = []
    means = []
    variances = []
    for chunk in _chunks(channel):
        ordinary = chunk[(chunk > -1) & (chunk < WHITE + 1)].astype(float)  # resizing may round past black or white
        if ordinary.size:
            counts.append(ordinary.size)
            means.append(ordinary.mean())
            variances.append(ordinary.var())
    if not counts:
        return float(channel.mean(dtype=float)), float(WHITE)
    mean = float(np.average(means, weights=counts))
    return mean, float(np.average(variances + (np.array(means) - mean) ** 2, weights=counts) ** 0.5) or 1.0
