"""A whole benchmark in one call: the comparisons by name, and the files that each one writes."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

from gene_nas.devices import parse_device
from gene_nas.errors import UserError, require_choice, require_range, require_seed
from gene_nas.evaluation.benchmark.ablation import ablation, paper_training
from gene_nas.evaluation.benchmark.figure import plot_regret
from gene_nas.evaluation.benchmark.paper import paper_pools
from gene_nas.evaluation.benchmark.regret import random_cells, regret, training_free
from gene_nas.evaluation.benchmark.sample import HALVES, POOL_SIZE
from gene_nas.evaluation.benchmark.setup import Benchmark
from gene_nas.evaluation.comparison_table import Table
from gene_nas.evaluation.truth import TRUTH_DATASETS
from gene_nas.planning.own_metrics import OwnMetrics, ScoreLike
from gene_nas.planning.spaces import PathLike, SpaceLike, find_space
from gene_nas.scores import OF_PRETRAINED, SCORES
from gene_nas.search.latency_sources import read_latencies
from gene_nas.spec import Recipe, Resources, Strategy
from gene_nas.spec.data import dataset_name
from gene_nas.spec.presets import DEFAULT_PRESET, preset_recipe, preset_strategy
from gene_nas.tasks.images.cifar import CIFARS
from search_spaces import BENCHMARKS, NasBench201, Space

COMPARISONS: dict[str, Callable[[Benchmark], Iterable[Table]]] = {
    "regret": regret,
    "random-cells": random_cells,
    "training-free": training_free,
    "ablation": ablation,
    "paper-pools": paper_pools,
    "paper-training": paper_training,
}
_ON_REQUEST = ("influence-loss", "momentum-gene")  # they are for small data, and would train every cell a second time


def run_benchmark(
    comparisons: str | Sequence[str] = "regret",
    dataset: str = "cifar10",
    *,
    space: SpaceLike = NasBench201.name,
    data_dir: PathLike | None = None,
    truth: PathLike | None = None,
    judge_by: str | None = None,
    out: PathLike = "runs/benchmark",
    preset: str = DEFAULT_PRESET,
    score: ScoreLike | None = None,
    screen: ScoreLike | None = None,
    finalists: int | None = None,
    halvings: int | None = None,
    max_params: int | None = None,
    max_macs: int | None = None,
    max_latency_ms: float | None = None,
    latency: PathLike | None = None,
    against: ScoreLike | Sequence[ScoreLike] = "all",
    half: str = "odd",
    cells: int = 400,
    random_cells: int = 150,
    seed: int = 0,
    workers: int | None = None,
    device: str = "auto",
    threads: int = 1,
    workers_per_gpu: int | None = None,
    ray_address: str | None = None,
    on_progress: Callable[[str, float], object] | None = None,
    **recipe: Any,
) -> list[Table]:
    """Compare a search with other scores on a benchmark, by the true accuracy of what they select.

    The arguments are the flags of `gene-nas benchmark`, which docs/guides/benchmark.md describes. Only what `out` does
    not yet hold is measured, so the same call resumes, or reloads with no images.

    Args:
        comparisons: Any of `regret`, `random-cells`, `training-free`, `ablation`, `paper-pools` and `paper-training`.
        space: A benchmark's name, or any other `SearchSpace` whose accuracies `truth` holds.
        truth: A NATS-Bench folder or a CSV file. The public table is fetched by default.
        score: What the search selects by: a name, `file.py:name`, a `Metric`, a `Score`, or a
            `function(model, inputs, targets)` of the trained model, where higher is better.
        screen: What picks its finalists, in the same forms. A function gets an untrained model.
        max_params: A limit, as are `max_macs` and `max_latency_ms`. Pools then hold only cells that are within it.
        latency: The CSV file of latencies that `max_latency_ms` needs.
        against: The scores to compare with, in the forms of `screen`. `all` stands for the built-in ones that need
            no validation samples, except `influence-loss` and `momentum-gene`.
        on_progress: A function that is given the title of the current measurement, and the share that is done.
        recipe: Fields of the recipe to change, as `run_search` takes them: `steps=100`, `lr=0.1`.

    Returns:
        The tables, each with a `title`, a `note`, and `rows` that map headings to values. They are saved in `out` too.

    Raises:
        ValueError: If an argument is mistaken, or a cell cannot be measured. The message names the cause.

    Example::

        def spread(model, inputs, targets):
            return model(inputs).std(0).mean()

        (table,) = run_benchmark("training-free", against=[spread, "naswot"], data_dir="~/data")
        print(table.rows)
    """
    names = [comparisons] if isinstance(comparisons, str) else list(dict.fromkeys(comparisons))
    for name in names:
        require_choice("comparison", name, tuple(COMPARISONS))
    require_choice("dataset", dataset := dataset_name(dataset), tuple(CIFARS))
    require_choice("judge_by", judge_by := dataset_name(judge_by or dataset), TRUTH_DATASETS)
    require_choice("half", half, HALVES)
    require_range("cells", cells, POOL_SIZE + 1)
    require_range("random_cells", random_cells, 3)
    require_seed("seed", seed)
    for name in recipe:
        require_choice("field of the recipe", name, tuple(field.name for field in fields(Recipe)))
    preset_recipe(preset, dataset).override(**recipe)
    source = find_space(space)
    if not source.traits.scalable or isinstance(source.definition, Space):
        raise UserError(
            f"a benchmark needs a numbered SearchSpace, such as {', '.join(BENCHMARKS)}, and {source.name} is none"
        )
    own = OwnMetrics()
    chosen = {
        role: own.add(given, role, after_training=role == "score")
        for role, given in (("screen", screen), ("score", score))
        if given is not None
    }
    baselines = _baselines(against, own)
    limits = {"max_params": max_params, "max_macs": max_macs, "max_latency_ms": max_latency_ms}
    stages = {"finalists": finalists, "halvings": halvings}
    strategy = preset_strategy(preset, source.traits.screen, **chosen, **limits, **stages, own=own.scores)
    if (max_latency_ms is None) != (latency is None):
        raise UserError("a benchmark takes the times for `max_latency_ms` from the table `latency`: give both")
    _require_no_validation(strategy, baselines)
    resources = Resources(
        workers=workers, device=device, threads=threads, workers_per_gpu=workers_per_gpu, ray_address=ray_address
    )
    parse_device(device)  # which refuses an unknown name before anything is loaded
    with ExitStack() as stack:
        benchmark = Benchmark(
            space=source,
            dataset=dataset,
            data_dir=Path(data_dir).expanduser() if data_dir else None,
            truth_path=Path(truth).expanduser() if truth else None,
            judge_by=judge_by,
            out=Path(out).expanduser(),
            strategy=strategy,
            latencies=read_latencies(Path(latency).expanduser(), source.traits) if latency else {},
            preset=preset,
            recipe_changes=recipe,
            baselines=baselines,
            own=own,
            half=half,
            cells=cells,
            random_cells=random_cells,
            seed=seed,
            resources=resources,
            stack=stack,
            on_progress=on_progress,
        )
        return [table for name in names for table in compare(name, benchmark)]


def compare(name: str, benchmark: Benchmark) -> list[Table]:
    """Make one comparison's tables, and save them as Markdown."""
    truth = benchmark.truth  # a mistake in the truth shows before anything is measured
    dataset = benchmark.dataset
    out = benchmark.out
    searched = f"{benchmark.space.name} " if benchmark.prefix else ""
    title = f"Searching {searched}on {dataset}, judged by {truth.dataset} {truth.split} accuracy"
    stem = benchmark.prefix + "-".join(dict.fromkeys([dataset, benchmark.judge_by, name]))
    for limited, most in benchmark.strategy.all_limits.items():
        title += f", with at most {most:,.10g} {limited}"
        stem += f"-{limited}-{most:.10g}"
    if benchmark.half == "even":
        stem += "-even"
    tables = list(COMPARISONS[name](benchmark))
    parts = [f"# {title}\n", *(table.to_markdown() for table in tables)]
    out.mkdir(parents=True, exist_ok=True)
    if name == "regret":
        plot_regret(tables[0], title, out / f"{stem}.svg")
        parts.append(f"![Regret against cost]({stem}.svg)\n")
    (out / f"{stem}.md").write_text("\n".join(parts), encoding="utf-8")
    return tables


def _baselines(against: ScoreLike | Sequence[ScoreLike], own: OwnMetrics) -> list[str]:
    """Return the names of the scores to compare with. The user's own join `own`."""
    names: list[str] = []
    for given in against if isinstance(against, Iterable) and not isinstance(against, str) else [against]:
        if given == "all":
            names += [
                name
                for name, score in SCORES.items()
                if not (score.needs_validation or name in (*_ON_REQUEST, *OF_PRETRAINED))
            ]
        else:
            names.append(own.add(given, "against", after_training=False))
            require_choice("score", names[-1], (*SCORES, *own.scores))
    return list(dict.fromkeys(names))


def _require_no_validation(strategy: Strategy, baselines: Sequence[str]) -> None:
    for name in (strategy.score, *baselines):
        if strategy.score_named(name).needs_validation:
            raise UserError(
                f"{name} needs validation samples, and a benchmark trains on all the images: choose another"
            )
