"""What is searched, on which images and by which recipe, from the arguments that commands and `run_search` share."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from gene_nas.criteria import CRITERIA
from gene_nas.errors import UserError
from gene_nas.presets import DATASETS, dataset_name, fitted_recipe, preset_recipe
from gene_nas.recipe import Recipe
from gene_nas.search.own_space import Factories, find_space
from gene_nas.tasks.images.datasets import load_dataset, load_own
from gene_nas.tasks.images.image_set import ImageSet
from search_spaces import NetworkShape, SearchSpace
from search_spaces.family import ModelFamily

PathLike = str | os.PathLike[str]
Space = PathLike | SearchSpace | Factories
Dataset = PathLike | tuple[Any, Any]

_RESHAPING_INSTRUMENTS = {"te-nas", "az-nas"}


@dataclass(frozen=True)
class Problem:
    """The names are those of the run's record: a built-in one, or where the user's own came from."""

    space_name: str
    space: SearchSpace
    dataset_name: str
    data: ImageSet
    recipe: Recipe

    @property
    def is_family(self) -> bool:
        return isinstance(self.space, ModelFamily)

    def require_measurable(self, scores: Iterable[str]) -> None:
        for score in scores:
            if self.is_family and _RESHAPING_INSTRUMENTS.intersection(CRITERIA[score].instruments):
                raise UserError(f"the score {score} needs networks that it can resize and take apart: choose another")


def pose(
    space: Space, dataset: Dataset, data_dir: PathLike | None, preset: str, overrides: Mapping[str, Any]
) -> Problem:
    """Load the space and the images. `overrides` are fields of the recipe, or None."""
    if unknown := sorted(overrides.keys() - {field.name for field in fields(Recipe)}):
        raise UserError(f"unknown option {unknown[0]!r}: the options are the flags of `gene-nas search`")
    preset_recipe(preset, "cifar10").override(**overrides)  # a mistake shows before anything is loaded
    space_name, found = find_space(space)
    if isinstance(dataset, str) and (name := dataset_name(dataset)) in DATASETS:
        data = load_dataset(name, Path(data_dir).expanduser() if data_dir else None)
        recipe = preset_recipe(preset, name)
    else:
        source, resolution = _own_source(dataset), overrides.get("resolution")
        longest = resolution if isinstance(found, Mapping) else max(resolution or 0, NetworkShape.resolution)
        name, data = str(source.absolute()) if isinstance(source, Path) else "arrays", load_own(source, longest)
        recipe = fitted_recipe(preset, len(data), data.classes)
    if not isinstance(found, Mapping):
        return Problem(space_name, found, name, data, recipe.override(**overrides))
    recipe = replace(recipe, resolution=None, init="pytorch").override(**overrides)
    return Problem(space_name, ModelFamily(found, data.image_size(recipe.resolution), data.grey), name, data, recipe)


def _own_source(dataset: Dataset) -> Path | tuple[Any, Any]:
    if isinstance(dataset, tuple | list) and len(dataset) == 2:
        return dataset[0], dataset[1]
    if isinstance(dataset, str | os.PathLike) and dataset and (path := Path(dataset).expanduser()).exists():
        return path
    given = repr(str(dataset)) if isinstance(dataset, str | os.PathLike) else f"of the type {type(dataset).__name__}"
    raise UserError(f"unknown dataset {given}: choose from {', '.join(DATASETS)}, or give a folder or .npz that exists")
