"""The full training of a winner, in one call."""

from collections.abc import Iterator, Mapping
from typing import Any

from gene_nas.planning.datasets import DataLike
from gene_nas.planning.spaces import PathLike, SpaceLike
from gene_nas.planning.training import plan_training
from gene_nas.search.result import SearchResult
from gene_nas.search.winner import TrainingResult, run_training
from gene_nas.training.judging import ValidationCurve
from gene_nas.training.trainer import Trainer


def train_model(
    run: SearchResult | PathLike | int | Mapping[str, Any],
    space: SpaceLike | None = None,
    dataset: DataLike | None = None,
    *,
    data_dir: PathLike | None = None,
    target: str | None = None,
    out: PathLike | None = None,
    metric: str | None = None,
    holdout: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    resolution: int | None = None,
    channels: int | None = None,
    cells_per_stage: int | None = None,
    flip: bool | None = None,
    class_weights: bool | None = None,
    seed: int | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> TrainingResult:
    """Train a search's winner in full, test it on samples that the search never saw, and save it.

    The same call resumes. The keyword arguments are the flags of `gene-nas train`, which docs/guides/train.md
    describes.

    Args:
        run: What `run_search` returned, or a run folder; or one candidate's string, number or mapping of choices.
        space: As for `run_search`. The default is the run's. It must be given if the run's was a Python object.
        dataset: Likewise.

    Raises:
        ValueError: If an argument is mistaken, the training diverges, or `out` holds other work.

    >>> import tempfile, torch
    >>> inputs = torch.randn(200, 4)
    >>> models = {"linear": lambda classes: torch.nn.Linear(4, classes)}
    >>> with tempfile.TemporaryDirectory() as out:
    ...     trained = train_model("linear", models, (inputs, inputs[:, 0] > 0), epochs=20, out=out)
    >>> trained.result["accuracy"] > 90
    True
    """
    options = dict(locals())
    return run_training(plan_training(options.pop("run"), options), _quietly)


def _quietly(trainer: Trainer, curve: ValidationCurve, steps: Iterator[None]) -> None:
    for _ in steps:
        pass
