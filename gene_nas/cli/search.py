"""`gene-nas search`."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Exit, Option

from gene_nas.cli import options
from gene_nas.strategy import SAMPLERS, Strategy
from search_spaces import BUILT_IN, NasBench201


@options.with_recipe_flags
def search(
    context: Context,
    space: options.Space = NasBench201.name,
    dataset: options.Dataset = "digits",
    data_dir: options.DataDir = None,
    preset: options.Preset = "fast",
    samples: Annotated[
        int | None,
        Option(help="How many cells to draw. One drawn twice is scored once. [default: 100, or all your own models]"),
    ] = None,
    cells: Annotated[
        Path | None,
        Option(metavar="FILE", help="Train exactly these: strings or indices, or a CSV with a column arch or index."),
    ] = None,
    seed: Annotated[int, Option(help="Seeds the pool, and the training unless --train-seed is given.")] = 0,
    train_seed: Annotated[int | None, Option(help="Seeds the weights, the probe and the batches.")] = None,
    repeats: Annotated[
        int, Option(help="Train with so many seeds, rank by the mean, and say which differences exceed the noise.")
    ] = Strategy.repeats,
    out: Annotated[
        Path | None, Option(metavar="RUN", help="The run folder. [default: runs/DATASET-PRESET-seedS]")
    ] = None,
    score: options.Score = None,
    screen: options.Screen = None,
    finalists: options.Finalists = None,
    halvings: options.Halvings = None,
    no_stages: Annotated[
        bool, Option("--no-stages", help="Train every cell to the end and select by gene, as the paper does.")
    ] = False,
    sampler: Annotated[
        str, Option(metavar="|".join(SAMPLERS), callback=options.lower, help="exhaustive takes the whole space.")
    ] = Strategy.sampler,
    generations: Annotated[int, Option(help="Of evolution. They share the samples.")] = Strategy.generations,
    population: Annotated[int, Option(help="How many of the newest scored cells may breed.")] = Strategy.population,
    max_params: Annotated[int | None, Option(help="The most parameters of the full-size network.")] = None,
    max_macs: Annotated[int | None, Option(help="Its most multiply-adds for one image.")] = None,
    time_budget: Annotated[float | None, Option(metavar="MINUTES", help="Start no new cell after this time.")] = None,
    timeout: Annotated[
        float | None, Option(metavar="MINUTES", help="Give up on a cell whose stage takes longer. [default: no limit]")
    ] = None,
    workers: options.Workers = None,
    device: options.Device = "auto",
    threads: options.Threads = 1,
    workers_per_gpu: options.WorkersPerGpu = 1,
    ray_address: options.RayAddress = None,
    json: options.Json = False,
    **overrides: Any,
) -> None:
    """Draw cells, screen them, train the finalists briefly, and select the best.

    The same command resumes an unfinished run.
    """
    print(f"Searching {dataset} with the preset {preset}", file=sys.stderr)

    saved = ""
    try:
        from gene_nas.api.search import plan_search
        from gene_nas.cli import display, images, progress

        with redirect_stdout(sys.stderr):  # Ray prints there, and so may the user's code
            plan = plan_search(**{name: value for name, value in context.params.items() if name != "json"})
            images.announce(plan.problem.data, plan.problem.dataset_name, data_dir)
            print(f"The run folder is {plan.out}")
            wording = display.Wording(by_name=plan.settings.space not in BUILT_IN)
            saved = f" The finished {wording.plural} are in {plan.out}."
            outcome = plan.run(partial(progress.watch, wording=wording))
    except KeyboardInterrupt:
        print(f"Interrupted.{saved} The same command resumes.", file=sys.stderr)
        raise Exit(options.INTERRUPTED) from None
    if json:
        ranking = [trial.to_dict() for trial in outcome.ranking()]
        display.print_json({"run": str(plan.out), **outcome.summary(), "ranking": ranking})
    ranked = outcome.require_ranking()
    if not json:
        display.print_search(ranked, outcome, plan.out, wording, whole=bool(plan.settings.cells))
