"""`gene-nas score`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

from typer import Argument, Option

from gene_nas.cli import options
from gene_nas.errors import UserError
from search_spaces import BENCHMARKS


@options.with_recipe_flags
def score(
    cell: Annotated[
        str, Argument(metavar="CANDIDATE", help="A cell's string or index, a model's name, or its choices as JSON.")
    ],
    space: Annotated[
        str | None,
        Option("--space", metavar="SPACE", help="As in search. [default: mlp for a table, nb201 for images]"),
    ] = None,
    dataset: options.Dataset = None,
    target: options.Target = None,
    data_dir: options.DataDir = None,
    preset: options.Preset = None,
    score: Annotated[str, Option(metavar="NAME", callback=options.score_name, help="As in search.")] = "gene",
    seed: Annotated[int, Option("--seed", "--train-seed", help="Seeds the weights, the probe and the batches.")] = 0,
    device: options.Device = "auto",
    threads: options.Threads = 1,
    json: options.Json = False,
    **overrides: Any,
) -> None:
    """Train one candidate briefly and print its Gene, or another score."""
    flags = dict(locals())
    flags |= flags.pop("overrides")

    from gene_nas.api.search import measure_candidate, plan_candidate
    from gene_nas.cli import display, search_output
    from gene_nas.search.result import candidate_name

    with redirect_stdout(sys.stderr):  # the user's code may print
        plan = plan_candidate(cell.strip(), flags)
        settings = plan.settings
        print(f"Scoring {cell} on {settings.dataset} with the preset {settings.preset}")
        search_output.print_data(plan.problem.task, settings.dataset, data_dir)
        trial = measure_candidate(plan)
    noun, name = "cell" if settings.space in BENCHMARKS else "model", settings.strategy.score
    if json:
        display.print_json(trial.to_dict())
    if trial.status != "ok":
        raise UserError(f"{candidate_name(trial, noun)} has no score: {trial.reason}")
    if not json:
        search_output.print_trial(trial, noun, name, settings.strategy.score_named(name))
