"""The spec of a search."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar

from gene_nas.errors import require_seed
from gene_nas.spec.data import Data
from gene_nas.spec.flags import Flag, Need, Part, between, options_of
from gene_nas.spec.presets import DEFAULT_PRESET, PRESETS
from gene_nas.spec.recipe import Recipe
from gene_nas.spec.resources import Resources
from gene_nas.spec.strategy import Strategy
from search_spaces import BUILT_IN

_DRAWS = Need(
    lambda facts: facts.spec.strategy.sampler != "exhaustive",
    "the `sampler` exhaustive tries every candidate",
)
BACKBONE = Flag(
    "A pretrained network to search: a name on the Hugging Face hub, a folder, or your own module. Can be repeated.",
    "two MobileNetV3 and DINOv2-small, or MiniLM for text",
    "NAME[@REVISION]|DIR|FILE.py:NAME",
    needs=(Need(lambda facts: bool(facts.space.backbones), "this space has no backbones: give `space` pretrained"),),
    repeats=True,
)


@dataclass(frozen=True, kw_only=True)
class Pool(Part):
    """The candidates that a search tries. `space` is a built-in one's name, or says where the user's own came from.

    Attributes:
        noun: What the output calls a candidate.
        cells: The pool, if it is listed and not drawn.
        redraws: Whether a draw that is a repeat or over a limit is replaced by another.
    """

    heading: ClassVar = "Candidates"

    space: Annotated[
        str,
        Flag(
            "What to search. Your own is a function of a trial, or a mapping from names to factories.",
            "pretrained for photos or text, mlp for a table, nb201 for CIFAR, else convnet",
            "|".join([*BUILT_IN, "FILE.py:NAME"]),
        ),
    ]
    backbones: Annotated[tuple[str, ...], BACKBONE] = ()
    noun: str = "model"
    preset: Annotated[
        str,
        Flag(
            "The recipe and the stages. On images, all but fast make nb201 the default space.",
            DEFAULT_PRESET,
            choices=tuple(PRESETS),
        ),
    ]
    samples: Annotated[
        int,
        Flag(
            "How many candidates to draw.",
            "100 cells, all named models, or 16 to 32",
            check=between(1, 10_000_000),
            needs=(_DRAWS,),
        ),
    ]
    cells: Annotated[
        tuple[int | str, ...],
        Flag(
            "Train exactly these, as with --no-stages, or draw --samples from them: strings, indices, or a CSV with a "
            "column arch.",
            metavar="FILE",
        ),
    ] = ()
    redraws: bool = False
    seed: Annotated[
        int, Flag("Seeds the pool, and the training unless --train-seed is given.", "0", check=require_seed)
    ]
    train_seed: Annotated[int, Flag("Seeds the weights, the probe and the batches.", "--seed", check=require_seed)]

    @property
    def has_own_space(self) -> bool:
        """Whether the space is the user's. That may move, since it is known by its models and not by `space`."""
        return self.space not in BUILT_IN


@dataclass(frozen=True, kw_only=True)
class SearchSpec(Pool, Data):
    """All that determines a search's results. The run stores it, and a resume, `train` and `report` read it there.

    Attributes:
        recipe: How the search trains a candidate.
        final_recipe: How `train` will train the winner. A candidate's size is that of the network that this builds.
    """

    recipe: Recipe
    final_recipe: Recipe | None = None
    strategy: Strategy = field(default_factory=Strategy)

    def pool_size(self, space_size: int | None) -> int:
        """Return how many candidates are to be drawn from a space of this size, which is None if it has no count."""
        if space_size is None:
            return self.samples
        if self.strategy.sampler == "exhaustive":
            return space_size
        return min(self.samples, space_size)

    def flattened(self) -> dict[str, Any]:
        """Return the fields by name, with those of the recipe and the strategy in place of these."""
        values = asdict(self)
        del values["final_recipe"]
        strategy = values.pop("strategy")
        recipe = values.pop("recipe")
        return values | strategy | recipe


@dataclass(frozen=True, kw_only=True)
class _Launch(Part):
    """The flags of a search that are no field of its spec: a shorthand for several, and where the spec is stored."""

    heading: ClassVar = "Run"

    no_stages: Annotated[
        bool,
        Flag("Search as the paper does: train every candidate to the end, and on a benchmark select by Gene."),
    ] = False
    out: Annotated[Path | None, Flag("The run folder.", "runs/DATASET-PRESET-seedS", "RUN")] = None


SEARCH_OPTIONS = {
    name: option
    for part in (SearchSpec, Strategy, Recipe, Resources, _Launch)
    for name, option in options_of(part).items()
}
