"""From the folders of searches and trainings to the report's files."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from gene_nas.errors import UserError
from gene_nas.evaluation.own_truth import TruthLike
from gene_nas.evaluation.regret import RunLike, distinct_folders, search_pool, training_pool
from gene_nas.evaluation.truth import stored_benchmark, truths_for
from gene_nas.report.page import render
from gene_nas.report.tables import ranking_csv
from gene_nas.report.training import TrainingView
from gene_nas.report.view import RunView
from gene_nas.storage.files import LOCK
from gene_nas.storage.output_file import require_no_input, require_no_other_table, write_output
from gene_nas.storage.run_folder import RunFolder
from gene_nas.storage.training_folder import TrainingFolder

_SUFFIXES = (".html", ".htm", ".csv")  # which no file of a run or a training has


def write_report(
    runs: RunLike | Iterable[RunLike],
    out: str | os.PathLike[str] = "report.html",
    *,
    csv: str | os.PathLike[str] | None = None,
    truth: TruthLike | None = None,
    dataset: str | None = None,
) -> Path:
    """Write one HTML page, which works offline, on searches and trainings, finished or not.

    Nothing is written unless every folder and the truth can be read. A file is replaced whole or not at all.

    Args:
        runs: One or several folders, or results of `run_search` or `train_model`. One named twice counts once.
        out: The page. A name that ends in `.csv` gets the searches' ranking instead.
        csv: A file for the ranking, beside the page. It replaces only an earlier ranking.
        truth: As for `evaluate_runs`, to add true accuracies and regret. Nothing is fetched without it.
        dataset: Whose accuracies to take from a benchmark. The default is the runs' own data set.

    Returns:
        The path of `out`.

    Raises:
        ValueError: If a folder or the truth cannot be read, or a file of a run or of data would be overwritten.
        OSError: If a file cannot be written.

    >>> write_report(["run", "trained"], "report.html", csv="ranking.csv")  # doctest: +SKIP
    PosixPath('report.html')
    """
    if dataset and truth is None:
        raise UserError("`dataset` chooses among the accuracies of `truth`: give that too")
    out = Path(out).expanduser()
    page, table = _targets(out, Path(csv).expanduser() if csv else None)
    folders = distinct_folders(runs)
    starting = [path for path in folders if _is_starting(path)]
    views = [_read(path, given) for path, given in folders.items() if path not in starting]
    searches = [view for view in views if isinstance(view, RunView)]
    trainings = [view for view in views if isinstance(view, TrainingView)]
    for target in filter(None, (page, table)):
        require_no_input(target, _inputs(searches, truth))
        _require_free(target)
    if table and trainings and not searches:
        raise UserError(
            f"{trainings[0].path} is a training, which has no ranking for a CSV file: give a search's folder"
        )
    if truth is not None and views:
        pools = [search_pool(v) if isinstance(v, RunView) else training_pool(v.path, v.record) for v in views]
        for view, each in zip(views, truths_for(pools, truth, dataset), strict=True):
            view.truth = each
    contents = {table: ranking_csv(searches)} if table else {}
    if page:
        contents[page] = render(searches, trainings, starting)
    for target, text in contents.items():
        write_output(target, text.encode(errors="backslashreplace"))
    return out


def _read(path: Path, given: object) -> RunView | TrainingView:
    view: RunView | TrainingView
    if TrainingFolder(path).is_started:
        view = TrainingView(path, TrainingFolder(path).read_record())
        space_name = view.record.settings["space"]
    else:
        view = RunView.read(path)
        space_name = view.settings.space
    view.space = stored_benchmark(space_name) or getattr(given, "space", None)
    return view


def _targets(out: Path, csv: Path | None) -> tuple[Path | None, Path | None]:
    """Return the files of the page and of the ranking."""
    page: Path | None = out
    if out.suffix.lower() == ".csv":
        if csv:
            raise UserError("`out` and `csv` both name a CSV file: give `out` an .html file, or leave out `csv`")
        page, csv = None, out
    if page and csv and page.resolve() == csv.resolve():
        raise UserError(f"{page} cannot hold both the page and the CSV file")
    return page, csv


def _is_starting(path: Path) -> bool:
    """Return whether a search has taken the folder, and waits for its workers before it records its settings."""
    return (path / LOCK).exists() and not any(map(RunFolder(path).is_foreign, path.iterdir()))


def _inputs(searches: Iterable[RunView], truth: object) -> list[Path]:
    """Return the paths that the ground truth and the searches' data may have."""
    paths = [Path(view.settings.dataset) for view in searches]
    if isinstance(truth, str | os.PathLike):
        paths.append(Path(truth).expanduser())
    return paths


def _require_free(target: Path) -> None:
    """Refuse to overwrite a table of data, or a file of any run or training, whether that is reported on or not."""
    real = target.resolve()
    if real.is_dir():
        raise UserError(f"{target} is a folder: give a file, such as {target / 'report.html'}")
    for path in (real, target.parent.resolve() / target.name):  # a link may lead into a run, or out of one
        for folder in path.parents:
            if _is_starting(folder):
                raise UserError(f"the search in {folder} is starting, and needs its folder empty: write elsewhere")
            holds_work = RunFolder(folder).is_started or TrainingFolder(folder).is_started
            if holds_work and path.suffix.lower() not in _SUFFIXES:
                raise UserError(f"{target} could overwrite a file of the run {folder}: there, give .html or .csv")
    if real.is_file() and real.suffix.lower() not in _SUFFIXES:
        raise UserError(f"{target} exists, and is neither a page nor a CSV file: give a name in .html or .csv")
    if real.suffix.lower() == ".csv":
        require_no_other_table(target, _is_ranking, "a ranking")


def _is_ranking(header: Sequence[str]) -> bool:
    return header[0] == "rank" and "arch" in header
