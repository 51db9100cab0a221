"""`gene-nas benchmark`."""

import sys
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from gene_nas.cli import options
from gene_nas.errors import require_choice, require_range, require_seed
from gene_nas.executors.placement import Placement
from gene_nas.presets import preset_recipe, preset_strategy
from gene_nas.scores import SCORES
from search_spaces import NasBench201

_COMPARISONS = ("regret", "random-cells", "training-free", "ablation", "paper-pools", "paper-training")
_HALVES = ("odd", "even")


@options.with_recipe_flags
def benchmark(
    comparisons: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help=f"Any of {', '.join(_COMPARISONS)}. [default: regret]")
    ] = None,
    dataset: Annotated[str, Option(metavar="cifar10|cifar100", callback=options.dataset_name)] = "cifar10",
    data_dir: options.DataDir = None,
    truth: options.Truth = None,
    judge_by: Annotated[
        str | None,
        Option(metavar="DATASET", callback=options.dataset_name, help="Whose accuracies to use. [default: --dataset]"),
    ] = None,
    out: Annotated[
        Path, Option(metavar="DIR", callback=options.expanded, help="For the stored scores, the tables and the plot.")
    ] = Path("runs/benchmark"),
    preset: options.Preset = "fast",
    score: options.Score = None,
    screen: options.Screen = None,
    finalists: options.Finalists = None,
    halvings: options.Halvings = None,
    against: Annotated[
        str, Option(metavar="NAME,...", callback=options.score_name, help="The scores to compare with, or all.")
    ] = "all",
    half: Annotated[
        str, Option(metavar="|".join(_HALVES), callback=options.lower, help="Tune on even cells. Report on odd ones.")
    ] = "odd",
    cells: Annotated[int, Option(help="The size of the sample that pools are drawn from.")] = 400,
    random_cells: Annotated[int, Option(help="How many of them the correlations use.")] = 150,
    seed: Annotated[int, Option("--seed", "--train-seed", help="Seeds the weights, the probe and the batches.")] = 0,
    workers: options.Workers = None,
    device: options.Device = "auto",
    threads: options.Threads = 1,
    workers_per_gpu: options.WorkersPerGpu = 1,
    ray_address: options.RayAddress = None,
    json: options.Json = False,
    **overrides: Any,
) -> None:
    """Compare a search with rival scores, by the true accuracy of what they select.

    Only what --out does not yet hold is measured, so the same command resumes or reloads.
    """
    comparisons = [name.lower() for name in comparisons or ["regret"]]
    scores = list(SCORES) if against == "all" else against.replace(",", " ").split()
    for kind, names, choices in (
        ("comparison", comparisons, _COMPARISONS),
        ("score", scores, tuple(SCORES)),
        ("half", [half], _HALVES),
        ("dataset", [dataset], ("cifar10", "cifar100")),
    ):
        for name in names:
            require_choice(kind, name, choices)
    space = NasBench201()
    require_range("random_cells", random_cells, 3)
    require_seed("seed", seed)
    strategy = preset_strategy(preset, score=score, screen=screen, finalists=finalists, halvings=halvings)
    recipe = preset_recipe(preset, dataset).override(**overrides)
    changes = [f"{name} {value}" for name, value in overrides.items() if value is not None]
    placement = Placement(
        workers=workers, device=device, threads=threads, workers_per_gpu=workers_per_gpu, ray_address=ray_address
    )

    from gene_nas.cli import display, progress
    from gene_nas.cli.images import load_images
    from gene_nas.evaluation.benchmark import report
    from gene_nas.evaluation.benchmark.comparisons import compare
    from gene_nas.evaluation.benchmark.laboratory import Laboratory
    from gene_nas.evaluation.benchmark.pools import Method
    from gene_nas.evaluation.benchmark.store import open_store
    from gene_nas.evaluation.benchmark.study import POOL_SIZE, Study, draw_paper_pools, draw_sample
    from gene_nas.evaluation.truth import TRUTH_DATASETS, load_truth

    require_range("cells", cells, POOL_SIZE + 1, len(space) // 2)
    require_choice("judge_by", judge_by or dataset, TRUTH_DATASETS)
    sample = draw_sample(len(space), half, cells)
    accuracies = load_truth(
        truth, judge_by or dataset, space, set(sample).union(*draw_paper_pools(len(space)).values())
    )
    try:
        with redirect_stdout(sys.stderr), ExitStack() as stack:  # Ray prints on standard output
            store = stack.enter_context(open_store(out / "scores" / dataset))
            load = partial(load_images, dataset, data_dir)
            study = Study(
                laboratory=Laboratory(space, store, load, placement, stack, progress.count),
                truth=accuracies, dataset=dataset, method=Method(strategy, recipe),
                recipe_name=", ".join([preset, *changes]), scores=scores, half=half, sample=sample,
                random_cells=random_cells, seed=seed,
            )  # fmt: skip
            tables = [table for name in comparisons for table in compare(name, study, out)]
    except KeyboardInterrupt:
        print(f"Interrupted. The finished cells are in {out}, and the same command resumes.", file=sys.stderr)
        raise Exit(options.INTERRUPTED) from None
    if json:
        display.print_json({"out": str(out), "tables": [report.as_json(table) for table in tables]})
    else:
        print(*map(report.as_markdown, tables), f"The tables are in {out}", sep="\n")
