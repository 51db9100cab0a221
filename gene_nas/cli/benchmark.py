"""`gene-nas benchmark`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from gene_nas.cli import options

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
        str, Option(metavar="NAME,...", help="The scores to compare with: names, FILE.py:NAME, or all.")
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
    """Compare a search with other scores, by the true accuracy of what they select.

    Only what --out does not yet hold is measured, so the same command resumes or reloads.
    """
    flags = dict(locals())
    flags |= flags.pop("overrides") | {
        "comparisons": [name.lower() for name in comparisons or ["regret"]],
        "against": _scores(against),
    }
    del flags["json"]
    try:
        from gene_nas.cli import display, progress
        from gene_nas.evaluation.benchmark import report
        from gene_nas.evaluation.benchmark.run import run_benchmark

        with redirect_stdout(sys.stderr), progress.titled_progress() as show:  # Ray prints on standard output
            tables = run_benchmark(**flags, on_progress=show)
    except KeyboardInterrupt:
        print(f"Interrupted. The finished cells are in {out}, and the same command resumes.", file=sys.stderr)
        raise Exit(options.INTERRUPTED) from None
    if json:
        display.print_json({"out": str(out), "tables": [report.as_json(table) for table in tables]})
    else:
        print(*map(report.as_markdown, tables), f"The tables are in {out}", sep="\n")


def _scores(text: str) -> list[str | None]:
    """Split a list of scores at commas, and at spaces that are not in a file's path."""
    parts = [part.strip() for part in text.split(",")]
    words = [
        word for part in parts for word in ([part] if Path(part.rpartition(":")[0] or part).is_file() else part.split())
    ]
    return [options.score_name(word) for word in words]
