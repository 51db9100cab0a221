"""What `gene-nas search` and `gene-nas score` show."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from gene_nas.cli.display import counted, print_classes, print_evidence, print_table
from gene_nas.presets import DATASETS
from gene_nas.report.evidence import selection_caveat
from gene_nas.report.wording import choice_text, label, number
from gene_nas.scores import GENE_PARTS, SIZES, Score, validation_name
from gene_nas.search.ranking import front
from gene_nas.search.result import FATES, RunState, choice_column
from gene_nas.tasks.images.cifar import CIFARS
from gene_nas.tasks.task import Task
from gene_nas.trial import Trial

_BEST_ROWS, _MOST_ROWS, _MOST_FAILURES, _MOST_CLASSES = 10, 50, 5, 100


def print_data(task: Task, dataset: str, data_dir: Path | None, unseen: int = 0) -> None:
    """Say on standard error what was read: the samples, the classes with their counts, and the columns."""
    lines, names = [], task.class_names
    if data_dir and dataset not in CIFARS:
        lines.append(
            f"Warning: {dataset} does not use --data-dir. It is for CIFAR: name that, or your data, in --dataset."
        )
    sets = [counted(len(task.train), f"training {task.noun}") + (f" in {len(names):,} classes" if names else "")]
    if task.validation:
        sets.append(f"{len(task.validation):,} to validate on")
    if unseen:
        sets.append(f"{unseen:,} kept unseen for the final test")
    lines.append(", ".join(sets))
    if names and (counts := task.class_counts()):
        shown = ", ".join(
            f"{name} ({count:,})" for name, count in list(zip(names, counts, strict=False))[:_MOST_CLASSES]
        )
        lines.append(f"Classes: {shown}{', ...' if len(names) > _MOST_CLASSES else ''}")
    print(*lines, *([] if dataset in DATASETS else task.describe()), sep="\n", file=sys.stderr)


def score_text(trial: Trial, score: Score) -> str:
    return number(trial.score, score.measurement) or "not finite"


def print_search(run: RunState, sample_noun: str) -> None:
    """Print a search's result: what must be known first, the evidence, the ranking, and the next command."""
    ranking, strategy, noun = run.ranking(), run.strategy, run.noun
    best = ranking[0]
    for notice in run.notices():
        print(notice)
    if best.assessment:
        print_evidence(best.assessment, run.record.baselines, "validation", sample_noun)
        print(selection_caveat(sample_noun, run.settings.holdout))
        print_classes(best.assessment, run.record.class_names, sample_noun, run.settings.recipe.class_weights)
        print()
    _print_ranking(run)
    fates = ", ".join(f"{count:,} {FATES[name]}" for name, count in run.counts().items() if count)
    untried = run.pool_size - len(run.trials)
    stored = f", {untried:,} not yet tried. The others" if untried else ". All"
    print(f"\nOf {counted(run.pool_size, noun)}: {fates}{stored} are in {run.path / 'trials.jsonl'}")
    _print_failures(run)
    if not run.finished:
        print("The time budget ended the search early. The same command goes on with it.")
    if any(trial.repeats for trial in ranking) and len(ranking) > 1:
        print(_verdict(ranking, noun))
    screen = f", after a screen by {strategy.screen}" if strategy.screens else ""
    print(f"Selected by {strategy.score}{screen}: {run.name(best)}")
    if noun == "cell" or best.params:
        print(best.arch)
    print(f"Next: gene-nas train {shlex.quote(str(run.path))}")


def _print_ranking(run: RunState) -> None:
    """Print the best trials and the fronts, or all of a short list of the user's."""
    ranking, score, noun = run.ranking(), run.score, run.noun
    sizes = [size for size in ("parameters", "latency_ms") if ranking[0].value(size) is not None]
    fronts = {size: {trial.index for trial in front(ranking, size)} for size in sizes}
    places = (
        place
        for place, trial in enumerate(ranking)
        if place < _BEST_ROWS or run.settings.cells or any(trial.index in members for members in fronts.values())
    )
    shown = {place + 1: ranking[place] for place, _ in zip(places, range(_MOST_ROWS), strict=False)}
    quality = [validation_name(run.strategy.metric), "validation_loss"] if run.strategy.metric else []
    parts = ["gene"] if quality else list(GENE_PARTS)
    names = dict.fromkeys([*quality, *parts, *score.weights, *run.strategy.all_limits, *sizes])
    columns: dict[str, list[str]] = {
        "rank": list(map(str, shown)),
        "score": [score_text(trial, score) for trial in shown.values()],
        "index": [str(trial.index) for trial in shown.values()],
    }
    for name in names:
        marks = [
            "*" if trial.index in fronts.get(name, ()) else " " if name in SIZES else "" for trial in shown.values()
        ]
        texts = [number(trial.value(name), name) for trial in shown.values()]
        if any(texts) and (name != score.measurement or name in fronts):
            columns[label(name)] = [text + mark for text, mark in zip(texts, marks, strict=True)]
    if any(trial.repeats for trial in ranking):
        columns["deviation"] = [number(trial.deviation) for trial in shown.values()]
        columns["against the best"] = [_noise(trial, place) for place, trial in shown.items()]
    choices = dict.fromkeys(name for trial in shown.values() for name in trial.params)
    for name in choices:
        columns[choice_column(name, columns)] = [choice_text(trial.params.get(name, "")) for trial in shown.values()]
    if not choices:
        columns[noun] = [trial.arch for trial in shown.values()]
    print_table(list(columns), zip(*columns.values(), strict=True), text=noun)
    print(f"The score is {label(score.measurement or run.strategy.score)}; {score.direction}.", end=" ")
    print(f"* marks the front: no {noun} above it is as small{', or as fast' if 'latency_ms' in sizes else ''}.")
    idle = [place for place, trial in enumerate(ranking, start=1) if trial.beats_constant is False]
    if idle and ranking[0].beats_constant:
        print(
            f"Rank {idle[0]} and below do no better than a constant prediction, so they come last whatever their score."
        )
    if len(shown) < len(ranking):
        print(f"{len(ranking) - len(shown):,} more are ranked in the report.")


def _print_failures(run: RunState) -> None:
    failures = sorted(run.failures(), key=lambda trial: -trial.stage)
    for trial in failures[:_MOST_FAILURES]:
        print(f"Failed: {run.name(trial)}: {trial.reason}")
    if len(failures) > _MOST_FAILURES:
        print(f"{len(failures) - _MOST_FAILURES:,} more failures are in the report.")


def _noise(trial: Trial, place: int) -> str:
    if not trial.repeats:
        return "not repeated"
    return "" if place == 1 else "within noise" if trial.within_noise else "worse"


def _verdict(ranking: Sequence[Trial], noun: str) -> str:
    seeds = min(len(trial.repeats) for trial in ranking if trial.repeats)
    test, close = f"paired t-test over {seeds} seeds, at 95%", sum(bool(trial.within_noise) for trial in ranking[1:])
    if not close:
        return f"The best {noun}'s lead over every other exceeds the noise ({test})."
    return (
        f"The best {noun}'s lead is within the noise for {close} of the {len(ranking) - 1} others ({test}). "
        "More --repeats may tell them apart."
    )


def print_trial(trial: Trial, noun: str, score_name: str, score: Score) -> None:
    """Print what `gene-nas score` measured, with the score first."""
    if score.is_relative:
        print(f"Score ({score_name}): a sum of ranks, which only a search can give")
    else:
        print(f"Score {score_text(trial, score)} ({score_name}; {score.direction})")
    print(f"{noun.capitalize()} {trial.arch}" if trial.params else f"{noun.capitalize()} {trial.index}: {trial.arch}")
    macs = "uncounted" if trial.macs is None else f"{trial.macs:,}"
    print(f"{trial.parameters:,} parameters and {macs} multiply-adds at full size")
    print(f"Measured in {trial.seconds:.1f} s on {trial.device}")
    if trial.measures:
        print(", ".join(f"{label(n)} {number(v, n) or 'not finite'}" for n, v in trial.measures.items()))
    for epoch, each in enumerate(trial.epochs, start=1):
        print(f"Gene after epoch {epoch}: {each.gene:.4f}")
    if trial.gene is not None:
        print(f"Gene {trial.gene:.4f} = L_S {trial.train_loss:.4f} + 2 x U_sgd {trial.u_sgd:.4f}")
    if not trial.connected:
        print("This cell is disconnected: its output does not depend on its input, and no search selects it.")
    elif trial.beats_constant is False:
        print("It does no better than a constant prediction, so a search ranks it below all that do.")
