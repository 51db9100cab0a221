"""`gene-nas search`."""

import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Any

from typer import Exit

import gene_nas
from gene_nas.cli import options
from gene_nas.cli.spec_flags import with_flags
from gene_nas.errors import UserError
from gene_nas.spec.search import SEARCH_OPTIONS

_MAIN = (
    "dataset",
    "target",
    "space",
    "preset",
    "samples",
    "metric",
    "max_params",
    "max_latency_ms",
    "time_budget",
    "out",
)


@with_flags(SEARCH_OPTIONS.values(), _MAIN)
def search(dry_run: options.DryRun = False, json: options.Json = False, **flags: Any) -> None:
    """Draw candidates, train them briefly, and select the best.

    The same command resumes an unfinished run, and so does --out RUN alone.
    """
    options.require_one_format(dry_run, json)
    saved = ""
    try:
        from gene_nas.cli import display, progress, search_output

        with redirect_stdout(sys.stderr):  # Ray prints there, and so may the user's code
            plan = gene_nas.plan_search(**flags)
            toml = plan.to_toml() if dry_run else None
        if toml:
            print(toml, end="")
            return
        spec = plan.spec
        with redirect_stdout(sys.stderr):
            display.say(f"Searching the space {spec.space} on {spec.dataset}, with the preset {spec.preset}")
            search_output.print_data(plan.problem.task, spec.dataset, flags["data_dir"], plan.held_out)
            display.say(f"The run folder is {plan.out}")
            saved = f" The finished {spec.noun}s are in {plan.out}."
            run = plan.run_watched(partial(progress.watch_stage, noun=spec.noun))
    except KeyboardInterrupt:
        print(f"Interrupted.{saved} The same command resumes.", file=sys.stderr)
        raise Exit(options.INTERRUPTED) from None
    if json:
        ranking = [trial.to_dict() for trial in run.ranking()]
        display.print_json({**run.summary(), "run": str(plan.out), "ranking": ranking})
    run.require_ranking()
    if not json:
        task = plan.problem.task
        is_benchmark = task.built_in is not None and task.built_in.is_benchmark
        has_truth = plan.problem.space.is_benchmark and is_benchmark
        search_output.print_search(run, task.noun, has_truth, has_test=is_benchmark or plan.held_out > 0)
    if run.mostly_failed:
        raise UserError(f"most of the trained {spec.noun}s failed, so the winner beat few: mend the cause, and resume")
