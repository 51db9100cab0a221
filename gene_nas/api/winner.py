"""What `gene-nas train` is to train, and how: everything loaded and checked, and nothing written yet."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gene_nas.api.problem import Problem, pose
from gene_nas.errors import UserError
from gene_nas.presets import DATASETS, dataset_name, full_recipe
from gene_nas.recipe import Recipe
from gene_nas.search.cell_table import cell_index
from gene_nas.search.outcome import Outcome
from gene_nas.search.own_space import find_space
from gene_nas.search.signature import differs
from gene_nas.search.worker import trained_shape
from gene_nas.settings import require_seed
from gene_nas.storage.run_folder import Record, RunFolder
from gene_nas.tasks.images.cifar import CIFARS
from gene_nas.tasks.images.split import Split, split_images
from gene_nas.training.behaviour import behaviour
from search_spaces import BUILT_IN, NasBench201, NetworkShape, SearchSpace


@dataclass(frozen=True)
class Choice:
    """The cell, and what a run says about it. `overrides` are the fields of its recipe that describe the problem."""

    cell: str
    space: str
    dataset: str
    overrides: dict[str, Any]
    is_final: bool = True
    searched: Record | None = None  # the run, unless another space was given


@dataclass(frozen=True)
class Winner:
    problem: Problem
    index: int
    split: Split
    recipe: Recipe
    seed: int

    @property
    def arch(self) -> str:
        return self.problem.space.arch(self.index)

    @property
    def built_in_space(self) -> str | None:
        return self.problem.space_name if self.problem.space_name in BUILT_IN else None

    def settings(self) -> dict[str, Any]:
        """What determines the weights. The user's own data and space may move: they are known by their content."""
        dataset = self.problem.dataset_name if self.problem.dataset_name in DATASETS else None
        recipe = {name: value for name, value in vars(self.recipe).items() if not name.startswith("probe_")}
        names = {"space": self.built_in_space, "arch": self.arch, "dataset": dataset}
        return names | {"holdout": self.split.holdout, "seed": self.seed} | recipe

    def default_folder(self) -> Path:
        name = f"{self.built_in_space}-{self.index}" if self.built_in_space else self.arch[:100]
        parts = name, Path(self.problem.dataset_name).stem, f"epochs{self.recipe.epochs}", f"seed{self.seed}"
        return Path("trained", re.sub(r"\W+", "-", "-".join(parts)).strip("-"))


def choose(run_or_cell: str, space: str | None, dataset: str | None) -> Choice:
    """A space or a data set that is given replaces the run's."""
    folder = RunFolder(Path(run_or_cell).expanduser())
    if not (folder.is_started or (folder.path.is_dir() and space is None and not run_or_cell.isdigit())):
        space = space or NasBench201.name
        if space in BUILT_IN:  # a mistake shows before the images are loaded
            _index(run_or_cell.strip(), BUILT_IN[space]())
        return Choice(run_or_cell.strip(), space, dataset or "digits", {})
    record = folder.read_record()
    settings = record.settings
    if not (ranking := Outcome(settings.strategy, settings.samples, folder.journal.lines()).ranking()):
        raise UserError(f"the run {folder.path} has selected nothing yet: the search's command resumes it, or says why")
    if space is None:
        _require_findable(settings.space)
    if dataset is None and settings.dataset == "arrays":
        raise UserError("the search was given its images in Python: save them as an .npz, and name that in --dataset")
    recipe, overrides = settings.recipe, dict[str, Any]()
    name = dataset_name(dataset or settings.dataset)
    if name == settings.dataset or {name, settings.dataset}.isdisjoint(DATASETS):  # the same images, perhaps moved
        overrides = {"flip": recipe.flip, "resolution": recipe.resolution}
    is_final, searched = folder.read_summary()["finished"], None if space else record
    return Choice(ranking[0].arch, space or settings.space, dataset or settings.dataset, overrides, is_final, searched)


def prepare(choice: Choice, data_dir: Path | None, holdout: float | None, seed: int, **flags: Any) -> Winner:
    """`flags` are fields of the recipe, or None."""
    require_seed("seed", seed)
    if holdout is not None and not 0 <= holdout < 1:
        raise UserError(f"holdout is a share of the images, from 0 to below 1, not {holdout}")
    space, inherited = find_space(choice.space)[1], dict(choice.overrides)
    if not isinstance(space, Mapping) and (inherited.get("resolution") or 0) <= NetworkShape.resolution:
        inherited.pop("resolution", None)  # the search's smaller network only stood in for the full one
    overrides = inherited | {name: value for name, value in flags.items() if value is not None}
    problem = pose(space, choice.dataset, data_dir, "paper", overrides)
    index = _index(choice.cell, problem.space)
    if choice.searched:
        _require_the_searched_model(problem, choice.cell, choice.searched)
    split = split_images(problem.data, problem.dataset_name, data_dir, holdout)
    own_images = None if problem.dataset_name in CIFARS else len(split.train)
    recipe = full_recipe(problem.recipe, problem.space_name, own_images, overrides.get("batch_size"))
    flip = recipe.flip and split.train.flips
    return Winner(problem, index, split, recipe.override(**overrides).override(flip=flip), seed)


def _require_the_searched_model(problem: Problem, arch: str, run: Record) -> None:
    """The run names a file, which may have been edited, or be another one when read from this folder."""
    before, recipe = run.space_signature and run.space_signature["networks"].get(arch), run.settings.recipe
    same_size = not problem.is_family or problem.recipe.resolution == recipe.resolution
    if before and same_size and problem.data.fingerprint() == run.data_sha256:
        build = partial(problem.space.build, arch, trained_shape(recipe, problem.data.classes))
        now = behaviour(build, problem.data.image_size(recipe.resolution))
        if now and differs(now, before):
            raise UserError(
                f"{arch!r} in {run.settings.space} is not the model that the search ranked: "
                "name the file in --space, if this is the one to train"
            )


def _require_findable(space: str) -> None:
    """A run records its space as it was typed, or that there was no text for it."""
    if space == "models" or space.startswith("__main__:"):
        raise UserError("the search was given its space in Python: name the file that holds it in --space")
    if (file := re.match(r".*\.py(?=:|$)", space)) and not Path(file[0]).expanduser().exists():
        raise UserError(f"the run's space {file[0]} is not found from here: say where it is in --space")


def _index(cell: str, space: SearchSpace) -> int:
    try:
        return cell_index(cell, space)
    except UserError:
        raise
    except (ValueError, LookupError) as error:
        raise UserError(f"{cell} is neither a run folder nor in the space: {error}") from error
