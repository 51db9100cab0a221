"""The small-data benchmark in one call."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from gene_nas.devices import reproducible
from gene_nas.errors import UserError, require_choice, require_range
from gene_nas.evaluation.comparison_table import Table
from gene_nas.evaluation.small_data.curves import LEARNING_RATES, USUAL_OPTIMIZERS, Search, measure_search
from gene_nas.evaluation.small_data.datasets import DATASETS, Arrays
from gene_nas.evaluation.small_data.estimates import trainings_of
from gene_nas.evaluation.small_data.figure import draw_estimates
from gene_nas.evaluation.small_data.folder import Protocol, SmallDataFolder
from gene_nas.evaluation.small_data.networks import DESIGNS
from gene_nas.evaluation.small_data.tables import make_tables
from gene_nas.planning.spaces import PathLike
from gene_nas.storage.files import write_whole

_SMALL, _LARGE = 300, 10_000  # samples
_MOST_DEAR_SPLITS = 2
_FIGURE, _TABLES = "estimates.png", "tables.md"


class SmallDataResult(NamedTuple):
    """The tables of the small-data benchmark, the path of its figure, and for each task left out a line of why."""

    tables: list[Table]
    figure: Path
    skipped: list[str]


def run_small_data_benchmark(
    tasks: str | Sequence[str] | None = None,
    *,
    data_dir: PathLike | None = None,
    out: PathLike = "runs/small-data",
    splits: int = 5,
    on_progress: Callable[[str, float], object] | None = None,
    on_skip: Callable[[str], object] | None = None,
) -> SmallDataResult:
    """Compare Gene, L_S, the influence loss and a held-out fifth, for choosing a model and choosing when to stop.

    results/small-data/README.md describes the protocol and the data. It runs on one thread of the CPU, and downloads
    nothing. Only what `out` does not yet hold is measured, so the same call resumes, or reloads with no data.

    Args:
        tasks: The names of the tasks. The default is all of them.
        data_dir: The folder with the data that scikit-learn does not bundle. A task whose data is absent is skipped.
        out: The folder for the curves, `tables.md` and `estimates.png`.
        splits: How often the samples of a small table are drawn. The other searches get two draws at most.
        on_progress: A function that is given the title of the work, and the share of its searches that is done.
        on_skip: A function that is given each line of `skipped`, before anything is trained.

    Returns:
        The tables, each with a `title`, a `note` and `rows`; the figure's path; and what was skipped.

    Raises:
        ValueError: If an argument or a data file is mistaken, `out` holds other work, or no task has its data.

    Example::

        result = run_small_data_benchmark("wine", splits=1)
        print(result.tables[0].rows)
    """
    names = list(DATASETS) if tasks is None else [tasks] if isinstance(tasks, str) else list(tasks)
    for name in names or [""]:
        require_choice("task", name, tuple(DATASETS))
    require_range("splits", splits, 1, 1000)
    data = None if data_dir is None else Path(data_dir).expanduser()
    if data is not None and not data.is_dir():
        raise UserError(f"`data_dir` is {data}, which is not a folder")
    folder, planned = SmallDataFolder(Path(out).expanduser()), planned_searches(names, splits)
    with folder.locked():
        stored = folder.searches()
        missing = [search for search in planned if not stored.get(search)]
        absent = [task for task in dict.fromkeys(s.task for s in missing) if not DATASETS[task].is_available(data)]
        skipped = [f"Skipped {task}: it needs {DATASETS[task].source}/ in the data directory." for task in absent]
        if set(absent) == set(names):
            raise UserError(f"no task has its data. {' '.join(skipped)} Give `data_dir`")
        if on_skip:
            for line in skipped:
                on_skip(line)
        _measure(folder, [search for search in missing if search.task not in absent], data, on_progress)
        readings = folder.read_curves().groupby(list(Search._fields))
        searches = {s: trainings_of(s.optimizer, readings.get_group(s)) for s in planned if s.task not in absent}
        tables = make_tables(searches)
        parts = ["# Gene on small data\n", *(table.to_markdown(digits=3) for table in tables)]
        write_whole(folder.path / _FIGURE, draw_estimates(searches))
        write_whole(folder.path / _TABLES, "\n".join([*parts, f"![Estimates and test loss]({_FIGURE})\n"]).encode())
    return SmallDataResult(tables, folder.path / _FIGURE, skipped)


def planned_searches(tasks: Sequence[str], splits: int) -> list[Search]:
    """Return the searches. Small tables, which are cheap and vary most, get the most draws and all the optimisers."""
    searches = []
    for task in (task for task in DATASETS if task in tasks):
        for size in DATASETS[task].sizes:
            is_small_table = DATASETS[task].kind == "table" and size <= _SMALL
            for optimizer in LEARNING_RATES if is_small_table else USUAL_OPTIMIZERS:
                most = splits if is_small_table and optimizer in USUAL_OPTIMIZERS else _MOST_DEAR_SPLITS
                draws = 1 if size >= _LARGE else min(splits, most)
                searches += [Search(task, size, optimizer, split) for split in range(draws)]
    return searches


def _measure(
    folder: SmallDataFolder, missing: list[Search], data: Path | None, show: Callable[[str, float], object] | None
) -> None:
    """Run and store the searches, the small ones first. The data is read beforehand, so a bad file shows at once."""
    samples = {task: DATASETS[task].load(data) for task in dict.fromkeys(search.task for search in missing)}
    _register(folder, samples)
    stored = folder.searches()  # release 0.2 stored searches that lack only the rule `share`
    title, show = f"Running {len(missing):,} searches", show or (lambda *_: None)
    for done, search in enumerate(sorted(missing, key=lambda search: (search.size, search.split))):
        show(title, done / len(missing))
        with reproducible(torch.device("cpu"), 1), torch.enable_grad():
            folder.add(search, measure_search(search, DATASETS[search.task], samples[search.task], search in stored))
    if missing:
        show(title, 1.0)


def _register(folder: SmallDataFolder, samples: Mapping[str, Arrays]) -> None:
    """Record the protocol and the data, or refuse a folder that was measured with others."""
    digests = {
        task: hashlib.sha256(inputs.tobytes() + targets.tobytes()).hexdigest()[:16]
        for task, (inputs, targets) in samples.items()
    }
    protocol = Protocol([str(tuple(design)) for design in DESIGNS], LEARNING_RATES, digests)
    if folder.is_started:
        stored = folder.read_record()
        folder.require_same(vars(replace(protocol, data=stored.data)), vars(stored))
        for task, digest in digests.items():
            if stored.data.get(task, digest) != digest:
                raise UserError(
                    f"{folder.path} measured {task} on other data: give the same `data_dir`, or a new `out`"
                )
        protocol = replace(protocol, data=stored.data | digests)
    folder.write_record(protocol)
