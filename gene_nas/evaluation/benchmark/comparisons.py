"""The comparisons by name, and the files that each one writes."""

from pathlib import Path

from gene_nas.evaluation.benchmark.ablation import ablation, paper_training
from gene_nas.evaluation.benchmark.paper import paper_pools
from gene_nas.evaluation.benchmark.regret import random_cells, regret, training_free
from gene_nas.evaluation.benchmark.report import as_markdown, plot_regret
from gene_nas.evaluation.benchmark.study import Study, Table

_COMPARISONS = {
    "regret": regret,
    "random-cells": random_cells,
    "training-free": training_free,
    "ablation": ablation,
    "paper-pools": paper_pools,
    "paper-training": paper_training,
}


def compare(name: str, study: Study, out: Path) -> list[Table]:
    tables, truth = list(_COMPARISONS[name](study)), study.truth
    title = f"Searching on {study.dataset}, judged by {truth.dataset} {truth.split} accuracy"
    stem = "-".join(dict.fromkeys([study.dataset, truth.dataset, name, *["even"] * (study.half == "even")]))
    parts = [f"# {title}\n", *map(as_markdown, tables)]
    if name == "regret":
        plot_regret(tables[0], title, out / f"{stem}.svg")
        parts.append(f"![Regret against cost]({stem}.svg)\n")
    (out / f"{stem}.md").write_text("\n".join(parts), encoding="utf-8")
    return tables
