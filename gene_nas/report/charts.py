"""What the page plots. Only candidates that trained equally long share a scatter plot, and no chart is left empty."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate

from gene_nas.report.plot import Chart, Point, Series, chart
from gene_nas.report.scale import Scale
from gene_nas.report.standing import Standing
from gene_nas.trial import Trial

_CURVES = 5
_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))

Values = Mapping[int, float | None]


def score_charts(run: Standing) -> list[Chart]:
    return [*_parts(run), *_progress(run), *_size(run)] if run.ranking else []


def _parts(run: Standing) -> Iterator[Chart]:
    if not (series := _scatter(run, run.ranking, _field(run, "u_sgd"), _field(run, "train_loss"))):
        return
    drawn = chart("L_S against U_sgd", f"The {run.noun}s scored in full.", "U_sgd", "L_S", series)
    if run.score.name == "gene" and (gene := run.ranking[0].gene) is not None:
        level = drawn.trace(lambda u_sgd: gene - 2 * u_sgd)
        drawn.series.append(Series("equal Gene", "guide", level, dots=False, line=True))
        drawn.caption += " Gene is L_S + 2 U_sgd, so all above the dashed line are worse than the best."
    yield drawn


def _progress(run: Standing) -> Iterator[Chart]:
    """A candidate enters with its last line, so the chart ends at the ranking's best, whatever repeats changed."""
    lines = run.outcome.lines
    clock = list(accumulate(line.seconds for line in lines))
    unit, size = next((each for each in _UNITS if clock[-1] >= 2 * each[1]), _UNITS[-1])
    times = {line.index: seconds / size for line, seconds in zip(lines, clock, strict=True)}
    if not (series := _scatter(run, run.ranking, times, run.scores)):
        return
    better, steps = min if run.score.lower_is_better else max, list[Point]()
    for time, score, _ in sorted(point for each in series for point in each.points):
        if not steps:
            steps.append(Point(time, score))
        elif better(steps[-1].y, score) != steps[-1].y:
            steps += Point(time, steps[-1].y), Point(time, score)
    series.append(Series("best so far", "best", [*steps, Point(clock[-1] / size, steps[-1].y)], dots=False, line=True))
    caption = f"Each {run.noun} appears when its final score is in. The time of all workers and stages is added up."
    yield chart("Best score over time", caption, f"Worker time, {unit}", _title(run.score), series, from_zero=True)


def _size(run: Standing) -> Iterator[Chart]:
    series = _scatter(run, run.ranking, _field(run, "parameters"), run.scores)
    if series and run.score.measurement != "parameters":
        caption = f"The {run.noun}s scored in full, by the parameters that the run recorded."
        yield chart("Score against size", caption, "Parameters", _title(run.score), series)


def truth_charts(run: Standing) -> Iterator[Chart]:
    if not run.truth:
        return
    accuracies, y = run.truth.accuracies, "Test accuracy, %"
    if run.judgement and (series := _scatter(run, run.ranking, run.scores, accuracies)):
        scores, best = [point.x for each in series for point in each.points], run.judgement["pool_best_accuracy"]
        series.append(Series("pool's best", "guide", [Point(min(scores), best), Point(max(scores), best)], False, True))
        caption = "The cells scored in full. The regret is the selected cell's distance below the dashed line."
        yield chart("Score against accuracy", caption, _title(run.score), y, series)
    if run.screen and (series := _scatter(run, run.screened, run.screen_scores, accuracies)):
        caption = "Every connected cell that the screen measured."
        yield chart("Screen against accuracy", caption, _title(run.screen), y, series)


def curve_charts(run: Standing) -> list[Chart]:
    """Of the best candidates that have trained. One point is no curve."""
    best = [trial for trial in (*run.ranking[:_CURVES], *run.stopped[:_CURVES]) if trial.gene is not None][:_CURVES]
    repeated = any(trial.repeats for trial in best)

    def curves(title: str, caption: str, x: str, y: str, points: Callable[[Trial], list[Point]]) -> list[Chart]:
        series = [Series(run.name(t), f"c{place}", points(t), line=True) for place, t in enumerate(best)]
        return [chart(title, caption, x, y, series, from_zero=True)] if any(len(s.points) > 1 for s in series) else []

    def recorded(name: str) -> Callable[[Trial], list[Point]]:
        return lambda trial: [Point(at["step"], at[name]) for at in trial.curve if at.get(name) is not None]

    def by_epoch(trial: Trial) -> list[Point]:
        return [Point(epoch, score.gene) for epoch, score in enumerate(trial.epochs, start=1)]

    def by_stage(trial: Trial) -> list[Point]:
        own = (line for line in run.outcome.lines if line.index == trial.index and not line.repeats)
        return sorted({Point(line.steps, line.gene) for line in own if line.steps and line.gene is not None})

    means, first = " Means over the seeds." * repeated, " From the first seed." * repeated
    loss = "The mean over the training batches since the previous point. L_S is measured apart, on the probe."
    return [
        *curves("Training loss", loss + first, "Step", "Batch loss", recorded("batch_loss")),
        *curves("U_sgd during training", "It adds up over the steps." + first, "Step", "U_sgd", recorded("u_sgd")),
        *(
            curves("Gene by epoch", "After each whole epoch." + means, "Epoch", "Gene", by_epoch)
            or curves("Gene by stage", "At the end of each stage." + first, "Step", "Gene", by_stage)
        ),
    ]


def _scatter(run: Standing, trials: Sequence[Trial], xs: Values, ys: Values) -> list[Series]:
    """The best, the others of the ranking, and the rest. Nothing if no trial has both values."""
    ranked = {trial.index for trial in run.ranking}
    best = run.ranking[0].index if run.ranking else None
    points: dict[str, list[Point]] = {"best": [], "other": [], "rest": []}
    for trial in trials:
        if (x := xs.get(trial.index)) is not None and (y := ys.get(trial.index)) is not None:
            style = "best" if trial.index == best else "other" if trial.index in ranked else "rest"
            points[style].append(Point(x, y, run.name(trial)))
    labels = {"other": "scored in full", "rest": "not scored in full"}
    return [Series(labels.get(style) or found[0].name, style, found) for style, found in points.items() if found]


def _field(run: Standing, name: str) -> Values:
    return {trial.index: trial.value(name) for trial in run.ranking}


def _title(score: Scale) -> str:
    return f"{score.label} ({score.direction})"
