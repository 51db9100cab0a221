"""Loading a search's data and splitting it: for a new search by its flags, and for a stored one by its spec."""

from dataclasses import replace
from typing import Literal

from gene_nas.errors import UserError
from gene_nas.metrics.quality import QUALITY_METRICS
from gene_nas.planning.data import DataSource, Loading
from gene_nas.planning.flags import Flags
from gene_nas.planning.own_metrics import OwnMetrics
from gene_nas.scores import INSTEAD_OF_VALIDATION, SCORES, VALIDATED
from gene_nas.spec import SearchSpec
from gene_nas.tasks.task import Task
from search_spaces import InputNeeds, Space

HOLDOUT = 0.2

_VALIDATION = 0.2
_MOST_VALIDATION_SAMPLES = 10_000


def target_kind(metric: str | None) -> Literal["classes", "numbers"] | None:
    """Return the kind of target that a quality metric judges."""
    if metric is None:
        return None
    return "classes" if QUALITY_METRICS[metric].for_classes else "numbers"


def held_at(of_models: InputNeeds, space: Space, resolution: int | None) -> InputNeeds:
    """Return the needs of the space or else of its models, with photos held at this resolution."""
    needs = space.input_needs or of_models
    if resolution is None:
        return needs
    if space.scalable:  # a proxy network's resolution is too small for the full one
        resolution = max(resolution, needs.longest_side or 0)
    return replace(needs, longest_side=resolution)


def choose_holdout(flags: Flags, data: DataSource, whole: Task) -> float:
    """Return the share that a new search keeps unseen."""
    if whole.test or data.is_benchmark:
        return flags.choose("holdout", 0.0, "the data has its own test set")
    return flags.choose("holdout", HOLDOUT, "the data has no test set")


def choose_validation(flags: Flags, own: OwnMetrics, whole: Task, is_wanted: bool) -> float:
    """Return the share that a new search validates on. `is_wanted` says whether it does so unasked."""
    if whole.validation:
        if flags.get("validation_share"):
            raise UserError("`validation_share` cannot apply, since the data has its own validation set")
        return flags.choose("validation_share", 0.0, "the data has its own validation set")
    share = min(_VALIDATION, _MOST_VALIDATION_SAMPLES / len(whole.train))
    score = (SCORES | own.scores).get(flags.get("score"))
    limits_validation = any(name in VALIDATED for name in flags.get("limits", ()))
    if "metric" in flags or limits_validation or (score and score.needs_validation):
        return flags.choose("validation_share", share, "the score, the metric or a limit reads validation samples")
    if not is_wanted:
        return flags.choose("validation_share", 0.0, "the preset does without validation samples here")
    if flags.get("score") in INSTEAD_OF_VALIDATION or (score and not score.needs_training):
        return flags.choose("validation_share", 0.0, "the score does without validation samples")
    return flags.choose("validation_share", share, f"a fifth, and at most {_MOST_VALIDATION_SAMPLES:,} samples")


def searched_loading(spec: SearchSpec, space: Space) -> Loading:
    """Return how a stored search loaded its data."""
    return Loading(
        target=spec.target,
        target_kind=spec.target_kind,
        inputs=held_at(spec.inputs, space, spec.recipe.resolution),
        validation=spec.holdout is not None,
        test=False,
    )


def searched_task(whole: Task, spec: SearchSpec) -> Task:
    """Return the task as a stored search saw it."""
    if spec.holdout is None:
        return whole
    return whole.split(spec.holdout, spec.validation)
