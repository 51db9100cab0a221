"""`gene-nas report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gene_nas.cli.options import dataset_name, expanded


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Folders of searches or trainings, finished or not.")],
    out: Annotated[
        Path, Option(metavar="FILE", callback=expanded, help="The HTML page. A .csv file gets the ranking instead.")
    ] = Path("report.html"),
    csv: Annotated[
        Path | None, Option(metavar="FILE", callback=expanded, help="Write the ranking as CSV, beside the page.")
    ] = None,
    truth: Annotated[
        Path | None,
        Option(metavar="PATH", help="A NATS-Bench folder, a CSV or file.py:name, to add accuracy and regret."),
    ] = None,
    dataset: Annotated[
        str | None,
        Option(metavar="NAME", callback=dataset_name, help="Whose accuracies to take from it. [default: the run's]"),
    ] = None,
) -> None:
    """Write one HTML page, which works offline, on what searches found and on trained models."""
    from gene_nas import write_report

    write_report(runs, out, csv=csv, truth=truth, dataset=dataset)
    for path in filter(None, (out, csv)):
        print(f"Wrote {path}")
