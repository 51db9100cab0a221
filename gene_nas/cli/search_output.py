"""What `gene-nas search` and `gene-nas score` show."""

import shlex
import sys
from collections.abc import Iterator, Sequence

from gene_nas.cli.display import counted, fits, print_classes, print_evidence, print_table, say, wrapped
from gene_nas.report.evidence import selection_caveat
from gene_nas.report.wording import LATENCIES, QUALITY_OF, WHAT_GENE_IS, choice_text, choices_text, label, number
from gene_nas.scores import ESTIMATED_LATENCY, GENE_PARTS, SIZES, Score, validation_name
from gene_nas.search.ranking import front
from gene_nas.search.result import FATES, RunState, choice_column
from gene_nas.tasks.task import Task
from gene_nas.trial import Trial

_BEST_ROWS, _MOST_ROWS, _MOST_FAILURES, _MOST_CLASSES = 10, 50, 5, 100
_MOST_PARTS_BESIDE_GENE = 3  # of a score; with more, L_S and U_sgd would not fit the line
_LIMIT_FLAGS = {"parameters": "--max-params ", "macs": "--max-macs ", "latency_ms": "--max-latency-ms "}


def print_data(task: Task, dataset: str, data_dir: str | None, unseen: int = 0) -> None:
    """Say on standard error what was read: the samples, the classes with their counts, and the columns."""
    lines = task.notices()
    names = task.class_names
    if data_dir and not (task.built_in and task.built_in.is_benchmark):
        lines.append(
            f"Warning: {dataset} does not use --data-dir. It is for CIFAR: name that, or your data, in --dataset."
        )
    sets = [counted(len(task.train), f"training {task.noun}") + (f" in {len(names):,} classes" if names else "")]
    if task.validation:
        sets.append(f"{len(task.validation):,} to validate on")
    if unseen:
        sets.append(f"{unseen:,} kept unseen for the final test")
    lines.append(", ".join(sets))
    if task.further_folds:
        lines.append(f"That split is the first of {1 + len(task.further_folds)} folds, which rank the finalists")
    lines += _split_lines(task)
    if names and not task.built_in and (counts := task.class_counts()):
        shown = ", ".join(
            f"{name} ({count:,})" for name, count in list(zip(names, counts, strict=False))[:_MOST_CLASSES]
        )
        lines.append(f"Classes: {shown}{', ...' if len(names) > _MOST_CLASSES else ''}")
    print(*map(wrapped, [*lines, *task.describe()]), sep="\n", file=sys.stderr)


def _split_lines(task: Task) -> Iterator[str]:
    """Say in what the split is not simply at random, and how to change that."""
    rule = task.rule
    if rule.time:
        yield f"Split by time: the latest rows by {rule.time!r} are set aside. --time none undoes that."
    if rule.group:
        yield f"Split by group: rows with one value of {rule.group!r} stay together. --group none undoes that."
    if rule.new_groups:
        yield (
            f"Values of {rule.new_groups!r} lie on both sides, and train gives a second figure for new ones. "
            f"To select for those, give --group {shlex.quote(rule.new_groups)}."
        )
    if task.copied:
        yield f"Copies, which stay on the side of their original: {counted(task.copied, task.noun)}"


def rounded(values: Sequence[float | None], measurement: str | None) -> list[str]:
    """Return values with three digits, or with up to five if it takes that to tell them apart.

    >>> rounded([0.027251, 58.746, 12345.6, None], None), rounded([2.3012, 2.3041], "gene")
    (['0.0273', '58.7', '12,346', ''], ['2.301', '2.304'])
    """

    def text(value: float | None, digits: int) -> str:
        if value is None or isinstance(value, int) or measurement in (*QUALITY_OF, *LATENCIES):
            return number(value, measurement)
        return f"{value:,.0f}" if 10**digits - 1 <= abs(value) < 1e9 else f"{value:#.{digits}g}".removesuffix(".")

    options = [[text(value, digits) for value in values] for digits in (3, 4, 5)]
    return max(options, key=lambda texts: len(set(texts)))


def score_label(name: str, score: Score) -> str:
    """Return what a score is called in a sentence."""
    measurement = score.measurement or ""
    return label(measurement) if measurement in ("gene", "validation_loss", *QUALITY_OF) else name


def print_search(run: RunState, sample_noun: str, has_truth: bool = False, has_test: bool = True) -> None:
    """Print a search's result: what must be known first, the evidence, the ranking, and the next command.

    `has_test` says that samples wait for the final test, and `has_truth` that the candidates have published accuracies
    on this data.
    """
    ranking, strategy, noun = run.ranking(), run.strategy, run.noun
    best = ranking[0]
    for notice in run.notices():
        say(notice)
    if best.assessment:
        print_evidence(best.assessment, run.record.baselines, "validation", sample_noun)
        say(selection_caveat(sample_noun, has_test, run.strategy.tunes_threshold))
        print_classes(best.assessment, run.record.class_names, sample_noun, run.settings.recipe.class_weights)
    print()
    _print_ranking(run)
    fates = ", ".join(f"{count:,} {FATES[name]}" for name, count in run.counts().items() if count)
    untried = run.pool_size - len(run.trials)
    say(f"\nOf {counted(run.pool_size, noun)}: {fates}" + (f", {untried:,} not yet tried." if untried else "."))
    _print_failures(run)
    if not run.finished:
        say("The time budget ended the search early. The same command goes on with it.")
    if any(trial.repeats for trial in ranking) and len(ranking) > 1:
        say(_verdict(ranking, noun, strategy.round_noun))
    screen = f", after a screen by {strategy.screen}" if strategy.screens else ""
    say(f"Selected by {score_label(strategy.score, run.score)}{screen}: {run.name(best)}")
    if best.params or noun == "cell":
        say(f"  {choices_text(best.params) or best.arch}")
    path = shlex.quote(str(run.path))
    print(f"\nFor a page with charts: gene-nas report {path}")
    if has_truth:
        print(f"For its true accuracy in the benchmark: gene-nas evaluate {path}")
    if strategy.front:
        flag = _LIMIT_FLAGS.get(strategy.front, f"--limit {strategy.front}=")
        print(f"For the best that fits a limit: gene-nas train {path} {flag}MOST")
    print(f"Next: gene-nas train {path}")


def _print_ranking(run: RunState) -> None:
    """Print the best trials and the fronts, or all of a short list of the user's."""
    ranking, score, noun = run.ranking(), run.score, run.noun
    sizes = [size for size in run.front_sizes(["parameters", "latency_ms"]) if ranking[0].value(size) is not None]
    fronts = {size: {trial.index for trial in front(ranking, size)} for size in sizes}
    places = (
        place
        for place, trial in enumerate(ranking)
        if place < _BEST_ROWS or run.settings.cells or any(trial.index in members for members in fronts.values())
    )
    shown = {place + 1: ranking[place] for place, _ in zip(places, range(_MOST_ROWS), strict=False)}
    columns = _measured_columns(run, shown, fronts)
    _print_with_choices(columns, list(shown.values()), noun)
    smaller = "as small, or as fast" if "latency_ms" in sizes else "as small"
    say(f"The score is {score_label(run.strategy.score, score)}; {score.direction}. * No {noun} above it is {smaller}.")
    if run.strategy.folds > 1 and ranking[0].repeats:
        say("The table has means over the folds, while the figure above it is of the first fold.")
    if len(score.weights) > 1:
        say(f"It is made of {', '.join(map(label, score.weights))}.")
    has_parts = "L_S" in columns or "U_sgd" in columns
    if has_parts or "Gene" in columns:
        formula = " = L_S + 2 U_sgd" if has_parts else ""
        unused = "" if "gene" in score.weights else " It does not select here."
        say(f"Gene{formula} {WHAT_GENE_IS}{unused}")
    idle = [place for place, trial in enumerate(ranking, start=1) if trial.beats_constant is False]
    if idle and ranking[0].beats_constant:
        say(f"Rank {idle[0]} and below come last whatever their score: they do no better than a constant prediction.")
    if len(shown) < len(ranking):
        say(f"{len(ranking) - len(shown):,} more are ranked in the report.")


def _measured_columns(run: RunState, shown: dict[int, Trial], fronts: dict[str, set[int]]) -> dict[str, list[str]]:
    """Return the cells under each heading, for the trials by their rank. A star marks the members of a front."""
    trials, score = list(shown.values()), run.score
    quality = [validation_name(run.strategy.metric), "validation_loss"] if run.strategy.metric else []
    is_crowded = quality or len(score.weights) > _MOST_PARTS_BESIDE_GENE
    parts = ["gene"] if is_crowded else list(GENE_PARTS)
    if not run.shows_gene:
        parts = []
    columns = {
        "rank": list(map(str, shown)),
        "score": [text or "not finite" for text in rounded([trial.score for trial in trials], score.measurement)],
        run.noun if run.noun == "cell" or trials[0].params else "index": [str(trial.index) for trial in trials],
    }
    for name in dict.fromkeys([*quality, *parts, *score.weights, *run.strategy.all_limits, *fronts, ESTIMATED_LATENCY]):
        marks = [
            "*" if trial.index in fronts.get(name, ()) else " " if name in (*SIZES, *fronts) else "" for trial in trials
        ]
        texts = rounded([trial.value(name) for trial in trials], name)
        if any(texts) and (name != score.measurement or name in fronts):
            columns[label(name)] = [text + mark for text, mark in zip(texts, marks, strict=True)]
    if any(trial.repeats for trial in run.ranking()):
        columns["deviation"] = rounded([trial.deviation for trial in trials], None)
        columns["against the best"] = [_noise(trial, place) for place, trial in shown.items()]
    return columns


def _print_with_choices(columns: dict[str, list[str]], trials: list[Trial], noun: str) -> None:
    """Print the table with what each candidate is: beside it, or else below it. A cell may go by its number alone."""

    def table(cells: dict[str, list[str]]) -> None:
        print_table(list(cells), zip(*cells.values(), strict=True), text="name")

    choices: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for trial in trials for name in trial.params):
        choices[choice_column(name, [*columns, *choices])] = [choice_text(t.params.get(name, "")) for t in trials]
    described = choices or {"name": [trial.arch for trial in trials]}
    if fits([[heading, *cells] for heading, cells in (columns | described).items()]):
        table(columns | described)
        return
    table(columns)
    if choices or noun != "cell":
        print()
        table({"rank": columns["rank"]} | described)


def _print_failures(run: RunState) -> None:
    failures = sorted(run.failures(), key=lambda trial: -trial.stage)
    for trial in failures[:_MOST_FAILURES]:
        say(f"Failed: {run.name(trial)}: {trial.reason}")
    if len(failures) > _MOST_FAILURES:
        print(f"{len(failures) - _MOST_FAILURES:,} more failures are in the report.")


def _noise(trial: Trial, place: int) -> str:
    if not trial.repeats:
        return "not repeated"
    return "" if place == 1 else "within noise" if trial.within_noise else "worse"


def _verdict(ranking: Sequence[Trial], noun: str, round_noun: str) -> str:
    seeds = min(len(trial.repeats) for trial in ranking if trial.repeats)
    test, close = (
        f"paired t-test over {seeds} {round_noun}s, at 95%",
        sum(bool(trial.within_noise) for trial in ranking[1:]),
    )
    if not close:
        return f"The best {noun}'s lead over every other exceeds the noise ({test})."
    return (
        f"The best {noun}'s lead is within the noise for {close} of the {len(ranking) - 1} others ({test}). "
        "More --repeats may tell them apart."
    )


def print_trial(trial: Trial, noun: str, score_name: str, score: Score) -> None:
    """Print what `gene-nas score` measured, with the score first."""
    if score.sums_ranks:
        print(f"Score ({score_name}): a sum of ranks, which only a search can give")
    else:
        print(f"Score {number(trial.score, score.measurement) or 'not finite'} ({score_name}; {score.direction})")
    say(
        f"{noun.capitalize()}: {choices_text(trial.params)}"
        if trial.params
        else f"{noun.capitalize()} {trial.index}: {trial.arch}"
    )
    macs = "uncounted" if trial.macs is None else f"{trial.macs:,}"
    print(f"{trial.parameters:,} parameters and {macs} multiply-adds at full size")
    print(f"Measured in {trial.seconds:.1f} s on {trial.device}")
    if trial.measures:
        say(", ".join(f"{label(n)} {number(v, n) or 'not finite'}" for n, v in trial.measures.items()))
    for epoch, each in enumerate(trial.epochs, start=1):
        print(f"Gene after epoch {epoch}: {each.gene:.4f}")
    if trial.gene is not None:
        print(f"Gene {trial.gene:.4f} = L_S {trial.train_loss:.4f} + 2 x U_sgd {trial.u_sgd:.4f}")
        print(f"Gene {WHAT_GENE_IS}")
    if not trial.connected:
        print("This cell is disconnected: its output does not depend on its input, and no search selects it.")
    elif trial.beats_constant is False:
        print("It does no better than a constant prediction, so a search ranks it below all that do.")
