"""From run folders to the report's files."""

from collections.abc import Sequence
from pathlib import Path

from gene_nas.errors import UserError
from gene_nas.evaluation.regret import truth_for
from gene_nas.report.page import render
from gene_nas.report.standing import Standing
from gene_nas.report.tables import ranking_csv
from gene_nas.storage.files import LOCK, PARTIAL
from gene_nas.storage.run_folder import RunFolder

_SUFFIXES = (".html", ".htm", ".csv")  # which no file of a run has


def write_report(
    paths: Sequence[Path], page: Path | None, table: Path | None, truth_path: Path | None, dataset: str | None
) -> None:
    """Nothing is written unless every run and the truth can be read. A run that is named twice counts once."""
    paths = list({path.resolve(): path for path in paths}.values())
    for target in filter(None, (page, table)):
        _require_free(target, truth_path)
    if page and table and page.resolve() == table.resolve():
        raise UserError(f"{page} cannot hold both the page and the CSV file")
    starting = [path for path in paths if _is_starting(path)]
    runs = [Standing.read(path) for path in paths if path not in starting]
    if truth_path and runs:
        truth = truth_for([run.run for run in runs], truth_path, dataset)
        for run in runs:
            run.truth = truth
    contents = {page: render(runs, starting)} if page else {}
    contents |= {table: ranking_csv(runs)} if table else {}
    for target, text in contents.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(text.encode(errors="backslashreplace"))


def _is_starting(path: Path) -> bool:
    """A search takes its folder at once, and records its settings when its workers are up."""
    return (path / LOCK).exists() and all(entry.name in (LOCK, PARTIAL) for entry in path.iterdir())


def _require_free(target: Path, truth: Path | None) -> None:
    """Any run's files are protected, whether it is reported on or not."""
    real = target.resolve()
    if real.is_dir():
        raise UserError(f"{target} is a folder: give a file, such as {target / 'report.html'}")
    if truth and real.exists() and truth.exists() and real.samefile(truth):
        raise UserError(f"{target} is the ground truth, and would be overwritten: give another file")
    for path in (real, target.parent.resolve() / target.name):  # a link may lead into a run, or out of one
        for folder in path.parents:
            if _is_starting(folder):
                raise UserError(f"the search in {folder} is starting, and needs its folder empty: write elsewhere")
            if path.suffix.lower() not in _SUFFIXES and RunFolder(folder).is_started:
                raise UserError(f"{target} could overwrite a file of the run {folder}: there, give .html or .csv")
    if real.is_file() and real.suffix.lower() not in _SUFFIXES:
        raise UserError(f"{target} exists, and is neither a page nor a CSV file: give a name in .html or .csv")
