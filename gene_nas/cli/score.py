"""`gene-nas score`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

from typer import Argument, Option

import gene_nas
from gene_nas.cli import options
from gene_nas.cli.spec_flags import with_flags
from gene_nas.errors import UserError
from gene_nas.spec.search import SEARCH_OPTIONS

_OF_A_SEARCH = ("dataset", "target", "data_dir", "preset", "device", "threads")


@with_flags([*(SEARCH_OPTIONS[name] for name in _OF_A_SEARCH), *options.RECIPE])
def score(
    cell: Annotated[
        str, Argument(metavar="CANDIDATE", help="A cell's string or index, a model's name, or its choices as JSON.")
    ],
    space: Annotated[
        str | None,
        Option("--space", metavar="SPACE", help="As in search. [default: mlp for a table, nb201 for images]"),
    ] = None,
    score: Annotated[str, Option(metavar="NAME", help="As in search.")] = "gene",
    seed: Annotated[int, Option("--seed", "--train-seed", help="Seeds the weights, the probe and the batches.")] = 0,
    json: options.Json = False,
    **flags: Any,
) -> None:
    """Train one candidate briefly and print its Gene, or another score."""
    from gene_nas.cli import display, search_output
    from gene_nas.search.result import candidate_name

    specs = []

    def announce(plan: gene_nas.SearchPlan) -> None:
        specs.append(plan.spec)
        print(f"Scoring {cell} on {plan.spec.dataset} with the preset {plan.spec.preset}")
        search_output.print_data(plan.problem.task, plan.spec.dataset, flags["data_dir"])

    with redirect_stdout(sys.stderr):  # the user's code may print
        trial = gene_nas.score_candidate(cell.strip(), space, score=score, seed=seed, on_plan=announce, **flags)
    (spec,) = specs
    if json:
        display.print_json(trial.to_dict())
    if trial.status != "ok":
        raise UserError(f"{candidate_name(trial, spec.noun)} has no score: {trial.reason}")
    if not json:
        name = spec.strategy.score
        search_output.print_trial(trial, spec.noun, name, spec.strategy.score_named(name))
