"""What other scores would have selected from the cells that stored searches trained. It trains nothing."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import Table
from gene_nas.errors import UserError
from gene_nas.evaluation.regret import read_run, search_pool, spread
from gene_nas.evaluation.truth import truths_for
from gene_nas.scores import SCORES
from gene_nas.search.ranking import rank

_SCORES = ("flow-loss", "gene", "train-loss", "stable-flow")


def table(paths: Sequence[Path], truth_path: Path | None) -> Table:
    runs = [read_run(path) for path in paths]
    truth, rows = truths_for([search_pool(run) for run in runs], truth_path, None)[0], []
    for name in _SCORES:
        selected = [truth.accuracies[rank(run.trials.values(), SCORES[name])[0].index] for run in runs]
        rows.append([name, *(f"{figure:.2f}" for figure in spread(selected, max).values())])
    title = f"{truth.dataset}: accuracy of the selected cell, over {len(runs)} searches"
    return Table(title, ["score", "mean", "deviation", "best"], rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.hindsight", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="searches with the default screen")
    parser.add_argument("--truth", type=Path, help="as for gene-nas evaluate")
    options = parser.parse_args()
    if len(options.runs) == 1:
        parser.error("give two runs or more")
    try:
        print(table(options.runs, options.truth))
    except UserError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
