"""The sets of images that `dataset` can name."""

from dataclasses import dataclass

from gene_nas.spec.schedules import FIRST_RUN_DEFAULTS, IMAGE_DEFAULTS, TaskDefaults


@dataclass(frozen=True, kw_only=True)
class BuiltInImages:
    """A set of images that needs no files of the user's, with the defaults that it brings.

    Attributes:
        name: What `dataset` calls it.
        default_space: The space to search if none is given.
        is_benchmark: Whether it has a published test set and published statistics. Such a set is downloaded or read
            from `data_dir`, and its winner is held against published results in place of a plain model.
    """

    name: str
    default_space: str
    is_benchmark: bool
    defaults: TaskDefaults = IMAGE_DEFAULTS


BUILT_IN_IMAGES = {
    "digits": BuiltInImages(name="digits", default_space="convnet", is_benchmark=False, defaults=FIRST_RUN_DEFAULTS),
    "cifar10": BuiltInImages(name="cifar10", default_space="nb201", is_benchmark=True),
    "cifar100": BuiltInImages(name="cifar100", default_space="nb201", is_benchmark=True),
}
