"""The full training of a winner in one call, and its plan."""

from collections.abc import Mapping
from typing import Any

from gene_nas.planning import training
from gene_nas.planning.data import DataLike
from gene_nas.planning.flags import Flags
from gene_nas.planning.spaces import PathLike, SpaceLike
from gene_nas.planning.training_plan import TrainingPlan
from gene_nas.search.result import SearchResult
from gene_nas.search.winner import TrainingResult
from gene_nas.spec.flags import takes_flags
from gene_nas.spec.training import TRAIN_OPTIONS

RunLike = SearchResult | PathLike | int | Mapping[str, Any]


@takes_flags(TRAIN_OPTIONS)
def train_model(
    run: RunLike, space: SpaceLike | None = None, dataset: DataLike | None = None, **flags: Any
) -> TrainingResult:
    """Train a search's winner in full, test it on samples that the search never saw, and save it.

    The same call resumes.

    Args:
        run: What `run_search` returned, or a run folder; or one candidate's string, number or mapping of choices.
        space: As for `run_search`. The default is the run's. It must be given if the run's was a Python object.
        dataset: Likewise.
        flags: Any flag of `gene-nas train` in docs/reference/cli.md, with underscores, as in `batch_size=32`.

    Raises:
        ValueError: If an argument is mistaken or cannot apply, the training diverges, or `out` holds other work.

    >>> import tempfile, torch
    >>> inputs = torch.randn(200, 4)
    >>> models = {"linear": lambda classes: torch.nn.Linear(4, classes)}
    >>> with tempfile.TemporaryDirectory() as out:
    ...     trained = train_model("linear", models, (inputs, inputs[:, 0] > 0), epochs=20, out=out)
    >>> trained.result["accuracy"] > 90
    True
    """
    return plan_training(run, space, dataset, **flags).run()


@takes_flags(TRAIN_OPTIONS)
def plan_training(
    run: RunLike, space: SpaceLike | None = None, dataset: DataLike | None = None, **flags: Any
) -> TrainingPlan:
    """Load and check all that `train_model` would with these arguments, and write nothing.

    >>> plan_training(6111, epochs=12).spec.recipe.decay
    'cosine'
    """
    return training.plan(run, Flags(TRAIN_OPTIONS, flags | {"space": space, "dataset": dataset}))
