"""`gene-nas score`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

from typer import Argument, Option

from gene_nas.cli.options import DataDir, Dataset, Device, Json, Preset, Space, Threads, score_name, with_recipe_flags
from gene_nas.criteria import CRITERIA
from gene_nas.errors import UserError, require_choice
from gene_nas.executors.placement import Placement
from gene_nas.strategy import Strategy
from search_spaces import BUILT_IN, NasBench201


@with_recipe_flags
def score(
    cell: Annotated[str, Argument(metavar="CELL_OR_INDEX", help="A cell's string, in quotes, or its index.")],
    space: Space = NasBench201.name,
    dataset: Dataset = "digits",
    data_dir: DataDir = None,
    preset: Preset = "fast",
    score: Annotated[str, Option(metavar="NAME", callback=score_name, help=f"{', '.join(CRITERIA)}.")] = Strategy.score,
    seed: Annotated[int, Option("--seed", "--train-seed", help="Seeds the weights, the probe and the batches.")] = 0,
    device: Device = "auto",
    threads: Threads = 1,
    json: Json = False,
    **overrides: Any,
) -> None:
    """Train one cell briefly and print its Gene, or what another score measures."""
    require_choice("score", score, tuple(CRITERIA))
    placement = Placement(device=device, threads=threads)
    print(f"Scoring {cell} on {dataset} with the preset {preset}", file=sys.stderr)

    from gene_nas.api.problem import pose
    from gene_nas.cli import display, images
    from gene_nas.search.cell_table import cell_index
    from gene_nas.search.search import score_one

    if space in BUILT_IN:
        cell_index(cell.strip(), BUILT_IN[space]())  # a mistake shows before the images are loaded
    with redirect_stdout(sys.stderr):  # the user's code may print
        problem = pose(space, dataset, data_dir, preset, overrides)
        images.announce(problem.data, problem.dataset_name, data_dir)
        problem.require_measurable([score])
        index = cell_index(cell.strip(), problem.space)
        trial = score_one(problem.space, problem.data, index, CRITERIA[score], problem.recipe, seed, placement)
    wording = display.Wording(by_name=problem.space_name not in BUILT_IN)
    if json:
        display.print_json(trial.to_dict())
    if trial.status != "ok":
        raise UserError(f"{wording.name(trial)} has no score: {trial.reason}")
    if not json:
        display.print_trial(trial, wording)
