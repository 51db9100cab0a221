"""`gene-nas report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gene_nas.cli.options import dataset_name, expanded
from gene_nas.errors import UserError


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders, finished or not.")],
    out: Annotated[
        Path, Option(metavar="FILE", callback=expanded, help="The HTML page. A .csv file gets the ranking instead.")
    ] = Path("report.html"),
    csv: Annotated[
        Path | None, Option(metavar="FILE", callback=expanded, help="Write the ranking as CSV, beside the page.")
    ] = None,
    truth: Annotated[
        Path | None,
        Option(metavar="PATH", callback=expanded, help="A NATS-Bench folder or a CSV, to add accuracy and regret."),
    ] = None,
    dataset: Annotated[
        str | None,
        Option(metavar="NAME", callback=dataset_name, help="Whose accuracies to take from it. [default: the run's]"),
    ] = None,
) -> None:
    """Write one HTML page, which works offline, on what runs found."""
    if dataset and not truth:
        raise UserError("--dataset chooses among the accuracies of --truth: give that too")
    is_table = out.suffix.lower() == ".csv"
    if is_table and csv:
        raise UserError("--out and --csv both name a CSV file: give --out an .html file, or leave out --csv")

    from gene_nas.report.write import write_report

    page, table = (None, out) if is_table else (out, csv)
    write_report(runs, page, table, truth, dataset)
    for path in filter(None, (page, table)):
        print(f"Wrote {path}")
