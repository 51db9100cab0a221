"""`gene-nas search`."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from gene_nas.cli import options
from gene_nas.errors import UserError
from gene_nas.spec import SAMPLERS
from search_spaces import BENCHMARKS


@options.with_recipe_flags
def search(
    space: options.Space = None,
    dataset: options.Dataset = None,
    target: options.Target = None,
    data_dir: options.DataDir = None,
    preset: options.Preset = None,
    samples: Annotated[
        int | None, Option(help="How many candidates to draw. [default: 100 cells, all named models, or 16 to 32]")
    ] = None,
    cells: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Train exactly these, or draw --samples from them: strings, indices, or a CSV with a column arch.",
        ),
    ] = None,
    seed: Annotated[int | None, Option(help="Seeds the pool, and the training unless --train-seed is given.")] = None,
    train_seed: Annotated[int | None, Option(help="Seeds the weights, the probe and the batches.")] = None,
    repeats: Annotated[
        int | None,
        Option(help="Train with so many seeds, rank by the mean, and say which differences exceed the noise."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="RUN", help="The run folder. [default: runs/DATASET-PRESET-seedS]")
    ] = None,
    metric: options.QualityMetric = None,
    score: options.Score = None,
    screen: options.Screen = None,
    finalists: options.Finalists = None,
    halvings: options.Halvings = None,
    no_stages: Annotated[
        bool, Option("--no-stages", help="Train every candidate to the end, as the paper does.")
    ] = False,
    sampler: Annotated[
        str | None,
        Option(
            metavar="|".join([*SAMPLERS, "FILE.py:NAME"]),
            callback=options.score_name,
            help="What proposes the candidates. [default: random]",
        ),
    ] = None,
    generations: Annotated[
        int | None, Option(help="Over how many rounds evolution or tpe spreads the samples. [default: 5]")
    ] = None,
    population: Annotated[int | None, Option(help="How many of the newest candidates may breed. [default: 20]")] = None,
    max_params: Annotated[int | None, Option(help="The most parameters of the network that train will build.")] = None,
    max_macs: Annotated[int | None, Option(help="The most multiply-adds for one sample.")] = None,
    max_latency_ms: Annotated[float | None, Option(help="The longest measured time for one sample.")] = None,
    limit: Annotated[
        list[str] | None, Option(metavar="NAME=MOST", help="A limit on any measurement, or on a FILE.py:NAME.")
    ] = None,
    holdout: Annotated[
        float | None,
        Option(metavar="SHARE", help="Keep this share unseen, for train to test on. [default: 0.2 with no test set]"),
    ] = None,
    validation_share: Annotated[
        float | None, Option(metavar="SHARE", help="Compare candidates on this share of the rest. [default: 0.2]")
    ] = None,
    time_budget: Annotated[
        float | None, Option(metavar="MINUTES", help="Fit the search into this time, and start nothing after it.")
    ] = None,
    timeout: Annotated[
        float | None, Option(metavar="MINUTES", help="Give up on a candidate whose stage takes longer.")
    ] = None,
    workers: options.Workers = None,
    device: options.Device = "auto",
    threads: options.Threads = 1,
    workers_per_gpu: options.WorkersPerGpu = None,
    ray_address: options.RayAddress = None,
    json: options.Json = False,
    **overrides: Any,
) -> None:
    """Draw candidates, train them briefly, and select the best.

    The same command resumes an unfinished run, and so does --out RUN alone.
    """
    flags = dict(locals())
    flags |= flags.pop("overrides") | {
        "limits": _limits(flags.pop("limit")),
        "device": None if device == "auto" else device,
    }
    saved = ""
    try:
        from gene_nas.cli import display, progress, search_output
        from gene_nas.planning.search import plan_search

        with redirect_stdout(sys.stderr):  # Ray prints there, and so may the user's code
            plan = plan_search(flags)
            settings = plan.settings
            display.say(
                f"Searching the space {settings.space} on {settings.dataset}, with the preset {settings.preset}"
            )
            search_output.print_data(plan.problem.task, settings.dataset, data_dir, plan.held_out)
            display.say(f"The run folder is {plan.out}")
            noun = "cell" if settings.space in BENCHMARKS else "model"
            saved = f" The finished {noun}s are in {plan.out}."
            run = plan.run(partial(progress.watch_stage, noun=noun))
    except KeyboardInterrupt:
        print(f"Interrupted.{saved} The same command resumes.", file=sys.stderr)
        raise Exit(options.INTERRUPTED) from None
    if json:
        ranking = [trial.to_dict() for trial in run.ranking()]
        display.print_json({**run.summary(), "run": str(plan.out), "ranking": ranking})
    run.require_ranking()
    if not json:
        search_output.print_search(run, plan.problem.task.noun)
    if run.mostly_failed:
        raise UserError(f"most of the trained {noun}s failed, so the winner beat few: mend the cause, and resume")


def _limits(texts: list[str] | None) -> dict[str, float] | None:
    """Read each `NAME=MOST`."""
    limits = {}
    for text in texts or ():
        name, _, most = (part.strip() for part in text.rpartition("="))
        try:
            limits[name if ":" in name or name.endswith(".py") else name.lower().replace("-", "_")] = float(most)
        except ValueError:
            name = ""
        if not name:
            raise UserError(f"`limit` takes a measurement and its most, as in validation_loss=0.5, not {text!r}")
    return limits or None
