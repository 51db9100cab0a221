"""`gene-nas benchmark`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from gene_nas.cli import options
from gene_nas.cli.spec_flags import with_flags
from gene_nas.errors import UserError
from gene_nas.spec.search import SEARCH_OPTIONS
from search_spaces import BENCHMARKS

_COMPARISONS = ("regret", "random-cells", "training-free", "ablation", "paper-pools", "paper-training")
_HALVES = ("odd", "even")
_SMALL_DATA = "small-data"
_ONLY_SMALL_DATA = ("tasks", "splits")
_SHARED = ("comparisons", "data_dir", "out", "json", "config")
_OF_A_SEARCH = (
    "preset",
    "screen",
    "finalists",
    "halvings",
    "max_params",
    "max_macs",
    "max_latency_ms",
    "workers",
    "device",
    "threads",
    "workers_per_gpu",
    "ray_address",
)


@with_flags([*(SEARCH_OPTIONS[name] for name in _OF_A_SEARCH), *options.RECIPE])
def benchmark(
    context: Context,
    comparisons: Annotated[
        list[str] | None,
        Argument(
            metavar="[NAME]...", help=f"Any of {', '.join(_COMPARISONS)}; or {_SMALL_DATA} alone. [default: regret]"
        ),
    ] = None,
    space: Annotated[
        str, Option(metavar="NAME", help=f"The benchmark: {', '.join(BENCHMARKS)}, or FILE.py:NAME.")
    ] = "nb201",
    dataset: Annotated[str, Option(metavar="cifar10|cifar100", callback=options.dataset_name)] = "cifar10",
    data_dir: options.DataDir = None,
    truth: options.Truth = None,
    judge_by: Annotated[
        str | None,
        Option(metavar="DATASET", callback=options.dataset_name, help="Whose accuracies to use. [default: --dataset]"),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            callback=options.expanded,
            help="For the stored scores, the tables and the plot. [default: runs/benchmark, or runs/small-data]",
        ),
    ] = None,
    score: Annotated[
        str | None,
        Option(
            metavar="NAME",
            callback=options.score_name,
            help="What selects: a score that needs no validation samples, or FILE.py:NAME. [default: the preset's]",
        ),
    ] = None,
    latency: Annotated[
        Path | None, Option(metavar="FILE.csv", help="The table of latencies that --max-latency-ms needs.")
    ] = None,
    against: Annotated[
        str, Option(metavar="NAME,...", help="The scores to compare with: names, FILE.py:NAME, or all.")
    ] = "all",
    half: Annotated[
        str, Option(metavar="|".join(_HALVES), callback=options.lower, help="Tune on even cells. Report on odd ones.")
    ] = "odd",
    cells: Annotated[int, Option(help="The size of the sample that pools are drawn from.")] = 400,
    random_cells: Annotated[int, Option(help="How many of them the correlations use.")] = 150,
    seed: Annotated[int, Option("--seed", "--train-seed", help="Seeds the weights, the probe and the batches.")] = 0,
    tasks: Annotated[
        str | None, Option(metavar="NAME,...", callback=options.lower, help="The tasks of small-data. [default: all]")
    ] = None,
    splits: Annotated[int, Option(help="How often small-data draws the samples of a small table.")] = 5,
    json: options.Json = False,
    **overrides: Any,
) -> None:
    """Compare a search with other scores, by the true accuracy of what they select.

    small-data compares Gene with a held-out set on small data sets instead. It takes --data-dir, --out, --tasks,
    --splits and --json.

    Only what --out does not yet hold is measured, so the same command resumes or reloads.
    """
    flags = dict(locals())
    names = [name.lower() for name in comparisons or ["regret"]]
    _require_fitting_flags(context, names)
    out = out or Path("runs", _SMALL_DATA if _SMALL_DATA in names else "benchmark")
    flags |= {name: value for name, value in flags.pop("overrides").items() if value is not None}
    flags |= {"comparisons": names, "against": _scores(against), "out": out}
    for name in ("context", "json", *_ONLY_SMALL_DATA):
        del flags[name]
    details: dict[str, Any] = {}
    try:
        from gene_nas import run_benchmark, run_small_data_benchmark
        from gene_nas.cli import display, progress

        with redirect_stdout(sys.stderr), progress.titled_progress() as show:  # Ray prints on standard output
            if _SMALL_DATA in names:
                chosen = None if tasks is None else tasks.replace(",", " ").split()
                tables, figure, skipped = run_small_data_benchmark(
                    chosen, data_dir=data_dir, out=out, splits=splits, on_progress=show, on_skip=print
                )
                details = {"figure": str(figure), "skipped": skipped}
            else:
                tables = run_benchmark(**flags, on_progress=show)
    except KeyboardInterrupt:
        finished = "searches" if _SMALL_DATA in names else "cells"
        print(f"Interrupted. The finished {finished} are in {out}, and the same command resumes.", file=sys.stderr)
        raise Exit(options.INTERRUPTED) from None
    if json:
        display.print_json({"out": str(out), "tables": [table.to_dict() for table in tables], **details})
    else:
        digits = 3 if _SMALL_DATA in names else 2
        print(*(table.to_markdown(digits) for table in tables), f"The tables are in {out}", sep="\n")


def _require_fitting_flags(context: Context, names: list[str]) -> None:
    """Refuse a flag on the command line that these comparisons would ignore."""
    is_small_data = _SMALL_DATA in names
    if is_small_data and len(set(names)) > 1:
        raise UserError(f"{_SMALL_DATA} has a folder of its own: run it without the other comparisons")
    for flag in context.command.params:
        source = context.get_parameter_source(flag.name or "")
        if source and source.name == "COMMANDLINE" and flag.name not in _SHARED:
            if is_small_data and flag.name not in _ONLY_SMALL_DATA:
                raise UserError(f"{_SMALL_DATA} has a fixed protocol, and does not take {flag.opts[0]}")
            if not is_small_data and flag.name in _ONLY_SMALL_DATA:
                raise UserError(f"{flag.opts[0]} is only for `gene-nas benchmark {_SMALL_DATA}`")


def _scores(text: str) -> list[str | None]:
    """Split a list of scores at commas, and at spaces that are not in a file's path."""
    parts = [part.strip() for part in text.split(",")]
    words = [
        word for part in parts for word in ([part] if Path(part.rpartition(":")[0] or part).is_file() else part.split())
    ]
    return [options.score_name(word) for word in words]
