"""The spec of a full training."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, ClassVar

from gene_nas.errors import require_seed
from gene_nas.spec.data import Data
from gene_nas.spec.flags import Flag, Need, Option, Part, between, options_of
from gene_nas.spec.recipe import NetworkSize, Optimisation, Recipe
from gene_nas.spec.resources import Resources
from gene_nas.spec.search import BACKBONE
from gene_nas.spec.strategy import METRIC, Limits
from search_spaces import BUILT_IN

# The fields of a recipe that determine the weights.
RECIPE_FIELDS = tuple(field.name for part in (NetworkSize, Optimisation) for field in fields(part))

_ROOM_FOR_TREES = Need(lambda facts: facts.spec.ensemble > 1, "the model is one network alone")
_TABLE_FOR_TREES = Need(lambda facts: facts.task.suits_trees, "trees need a table, and at most 50 classes")
_MORE_SAMPLES = Need(lambda facts: bool(facts.spec.holdout) or facts.task.refits, "no sample is held out")


@dataclass(frozen=True, kw_only=True)
class TrainingSpec(Data):
    """All that determines a trained model and its test.

    Attributes:
        arch: The candidate's string.
        recipe: How it is built and trained. No probe is taken.
    """

    heading: ClassVar = "Model"

    space: Annotated[str, Flag("As in search.", "the run's, else nb201", "SPACE")]
    backbones: Annotated[tuple[str, ...], replace(BACKBONE, help="As in search.", default="the run's")] = ()
    arch: str
    metric: Annotated[str, METRIC]
    seed: Annotated[int, Flag("Seeds the weights and the batches.", "0", check=require_seed)]
    ensemble: Annotated[
        int,
        Flag(
            "Average at most so many of the run's finalists, where validation shows a gain and the limits allow it.",
            "4 for a table, else 1",
            "K",
            check=between(1, 100),
        ),
    ] = 1
    trees: Annotated[
        bool,
        Flag(
            "Let boosted trees be one member of that average.",
            "on for a table in the space mlp",
            needs=(_ROOM_FOR_TREES, _TABLE_FOR_TREES),
        ),
    ] = False
    refit: Annotated[
        bool,
        Flag(
            "After the test, train the model and its preparation again with the held-out samples.",
            "on for a table",
            needs=(_MORE_SAMPLES,),
        ),
    ] = False
    recipe: Recipe

    @property
    def built_in_space(self) -> str | None:
        """The name by which a saved model finds its space again. It never names the user's own code."""
        return self.space if self.space in BUILT_IN else None


@dataclass(frozen=True, kw_only=True)
class _Launch(Part):
    """The flag of a training that is no field of its spec."""

    heading: ClassVar = "Model"

    out: Annotated[Path | None, Flag("The folder of the model.", "trained/CELL-DATASET-epochsE-seedS", "DIR")] = None


def _of_the_run(option: Option) -> Option:
    """Say in a flag's help that the run's value comes before its default."""
    if option.section != Data.heading or not option.flag.default:
        return option
    return option._replace(flag=replace(option.flag, default=f"the run's, else {option.flag.default}"))


TRAIN_OPTIONS = {
    name: _of_the_run(option)
    for part in (TrainingSpec, _Launch, Limits, NetworkSize, Optimisation, Resources)
    for name, option in options_of(part).items()
    if option.flag.for_train
}
