"""The default search and training beside CatBoost's defaults, on real tables. The same command resumes.

python -m benchmarks.catboost_comparison [--out results/tables] [--only NAME ...]
python -m benchmarks.catboost_comparison --release CHECKOUT   # adds the column of that release
python -m benchmarks.catboost_comparison --tuning TABLES --out DIR   # the tables that the defaults were tuned on

Each gets the same three quarters of a table, and one thread. The loss is that on the other quarter: the log loss of
classes, and the RMSE of numbers.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.real_tables import Table, tables_for_comparison, tuning_tables

_LEAST_PROBABILITY = 1e-6

Figures = dict[str, Any]
# Probabilities with a column for each class, or numbers; the CPU seconds of fitting; and what else is worth keeping.
Outcome = tuple[pd.DataFrame | np.ndarray, float, Figures]
Contender = Callable[[Table, pd.DataFrame, pd.DataFrame], Outcome]


def by_gene_nas(table: Table, given: pd.DataFrame, new: pd.DataFrame) -> Outcome:
    """Search, train and predict with no flag but those for one thread."""
    import gene_nas

    with tempfile.TemporaryDirectory() as folder:
        data, run, model = (Path(folder, name) for name in ("data.csv", "run", "model"))
        given.to_csv(data, index=False)
        start = time.process_time()
        gene_nas.run_search(dataset=data, target=table.target, workers=1, out=run)
        searched = time.process_time()
        trained = gene_nas.train_model(run, threads=1, out=model)
        seconds = time.process_time() - start
        new.to_csv(data, index=False)
        predicted = gene_nas.predict(model, data)
    about = {
        "search_seconds": round(searched - start, 1),
    }
    about |= {name: trained.result.get(name) for name in ("members", "trees")}
    if predicted.probabilities is None:
        return np.array(predicted.predictions), seconds, about
    return pd.DataFrame(predicted.probabilities, columns=predicted.class_names), seconds, about


def by_catboost(table: Table, given: pd.DataFrame, new: pd.DataFrame) -> Outcome:
    """CatBoost is told which columns are categories, and gets the column of time as a number."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    inputs, new = (_for_catboost(each, table) for each in (given.drop(columns=table.target), new))
    categories = list(inputs.select_dtypes(exclude=["number", "bool"]))
    has_classes = not pd.api.types.is_numeric_dtype(given[table.target])
    kind = CatBoostClassifier if has_classes else CatBoostRegressor
    model = kind(cat_features=categories, thread_count=1, verbose=False, allow_writing_files=False)
    start = time.process_time()
    model.fit(inputs, given[table.target].astype(str if has_classes else float))
    seconds = time.process_time() - start
    if has_classes:
        return pd.DataFrame(model.predict_proba(new), columns=model.classes_), seconds, {}
    return model.predict(new), seconds, {}


def _for_catboost(frame: pd.DataFrame, table: Table) -> pd.DataFrame:
    frame = frame.drop(columns=[table.group] if table.group else [])
    if table.time:
        frame[table.time] = pd.to_datetime(frame[table.time]).astype("int64")
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].astype(object).fillna("").astype(str)
    return frame


def measure(table: Table, contender: Contender) -> Figures:
    given, hidden = table.parts()
    truth = hidden[table.target]
    predicted, seconds, about = contender(table, given, hidden.drop(columns=table.target))
    if isinstance(predicted, pd.DataFrame):
        is_true = truth.to_numpy(str)[:, None] == predicted.columns.to_numpy(str)
        of_the_truth = (predicted.to_numpy() * is_true).sum(1)
        metric, loss = "log loss", -np.log(of_the_truth.clip(_LEAST_PROBABILITY)).mean()
    else:
        metric, loss = "RMSE", np.sqrt(np.mean((predicted - truth.to_numpy()) ** 2))
    return {"rows": len(given), "metric": metric, "loss": float(loss), "seconds": round(seconds, 1), **about}


def markdown(measured: dict[str, dict[str, Figures]]) -> str:
    """Return a row for each table that both we and CatBoost have run, and a summary."""
    complete = {name: each for name, each in measured.items() if {"ours", "catboost"} <= each.keys()}
    if not complete:
        return ""
    rows = [["Table", "Rows", "Loss", "Ours", "CatBoost", "Difference", "Release", "CPU seconds of the three"]]
    rows.append(["---"] * len(rows[0]))
    differences = []
    for name, figures in complete.items():
        ours, rival, release = figures["ours"], figures["catboost"], figures.get("release")
        differences.append(ours["loss"] / rival["loss"] - 1)
        losses = [_digits(each["loss"]) if each else "" for each in (ours, rival, release)]
        seconds = ", ".join(f"{each['seconds']:.0f}" for each in (ours, rival, release) if each)
        rows.append(
            [name, f"{ours['rows']:,}", ours["metric"], *losses[:2], f"{differences[-1]:+.1%}", losses[2], seconds]
        )
    totals = (
        f"{name} {sum(each[name]['seconds'] for each in complete.values()):,.0f}"
        for name in ("ours", "catboost", "release")
        if all(name in each for each in complete.values())
    )
    summary = (
        f"Ours is lower on {sum(each < 0 for each in differences)} of {len(differences)}. The median difference is "
        f"{statistics.median(differences):+.1%}, and the worst {max(differences):+.1%}. "
        f"CPU seconds: {', '.join(totals)}."
    )
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", summary])


def _digits(loss: float) -> str:
    return f"{loss:,.0f}" if loss >= 1000 else f"{loss:#.4g}"


def compare(tables: Iterable[Table], contenders: dict[str, Contender], out: Path, only: list[str] | None) -> str:
    measured = {}
    for table in tables:
        path = out / f"{table.name}.json"
        figures = measured[table.name] = json.loads(path.read_text()) if path.exists() else {}
        for name, contender in contenders.items():
            if name not in figures and (only is None or table.name in only):
                figures[name] = measure(table, contender)
                path.write_text(f"{json.dumps(figures, indent=1)}\n")
                print(f"Measured {name} on {table.name}", flush=True)
    return markdown(measured)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("results/tables"))
    parser.add_argument("--only", nargs="*")
    parser.add_argument("--release", type=Path)
    parser.add_argument("--tuning", type=Path)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.release:
        sys.path.insert(0, str(arguments.release))
    contenders = {"release" if arguments.release else "ours": by_gene_nas, "catboost": by_catboost}
    tables = tuning_tables(arguments.tuning) if arguments.tuning else tables_for_comparison()
    print(compare(tables, contenders, arguments.out, arguments.only))


if __name__ == "__main__":
    main()
