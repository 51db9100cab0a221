"""What the page plots. Only candidates that trained equally long share a scatter plot, and no chart is left empty."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

from gene_nas.metrics.quality import QUALITY_METRICS
from gene_nas.report.plot import Chart, Point, Series, chart
from gene_nas.report.training import TrainingView
from gene_nas.report.view import RunView, by_index
from gene_nas.report.wording import heading, label
from gene_nas.trial import Trial

_CURVES = 5
_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))
_FRONTS = {"parameters": ("size", "smaller"), "latency_ms": ("latency", "faster")}

Values = Mapping[int, float | None]


def score_charts(run: RunView) -> list[Chart]:
    """Return the charts of the score: its fronts, its course over time, and Gene's two parts."""
    return [*_fronts(run), *_progress(run), *_parts(run)] if run.ranking() else []


def _fronts(run: RunView) -> Iterator[Chart]:
    scores, learners = by_index(run.ranking(), "score"), {trial.index for trial in run.learners}
    for size, members in run.fronts.items():
        name, less = _FRONTS.get(size, (label(size), "cheaper"))
        sizes = by_index(run.ranking(), size)
        if series := _scatter(run, run.ranking(), sizes, scores):
            corners = _points(run, [trial for trial in reversed(members) if trial.index in learners], sizes, scores)
            if len(corners) > 1:
                series.append(Series("front", "best", _staircase(corners), dots=False, line=True))
            caption = f"The {run.noun}s scored in full. One is on the front if no better one is {less}."
            yield chart(f"Score against {name}", caption, heading(size), _title(run), series)


def _progress(run: RunView) -> Iterator[Chart]:
    """Yield the chart of the best score over time.

    A candidate enters with its last line, so the chart ends at the ranking's best, whatever repeats changed.
    """
    clock = list(accumulate(line.seconds for line in run.lines))
    unit, size = next((each for each in _UNITS if clock[-1] >= 2 * each[1]), _UNITS[-1])
    times = {line.index: seconds / size for line, seconds in zip(run.lines, clock, strict=True)}
    scores, records = by_index(run.ranking(), "score"), list[Point]()
    for point in sorted(_points(run, run.learners, times, scores)):
        if not records or run.score.sign * point.y > run.score.sign * records[-1].y:
            records.append(point)
    if not records:
        return
    steps = [*_staircase(records), Point(clock[-1] / size, records[-1].y)]
    series = [*_scatter(run, run.ranking(), times, scores), Series("best so far", "best", steps, dots=False, line=True)]
    caption = f"Each {run.noun} appears when its final score is in. The time of all workers and stages is added up."
    yield chart("Best score over time", caption, f"Worker time, {unit}", _title(run), series, from_zero=True)


def _parts(run: RunView) -> Iterator[Chart]:
    ranking = run.ranking()
    series = _scatter(run, ranking, by_index(ranking, "u_sgd"), by_index(ranking, "train_loss"))
    if not (series and run.shows_gene):
        return
    drawn = chart("L_S against U_sgd", f"The {run.noun}s scored in full.", "U_sgd", "L_S", series)
    if run.strategy.score == "gene" and (gene := ranking[0].gene) is not None:
        level = drawn.trace(lambda u_sgd: gene - 2 * u_sgd)
        drawn.series.append(Series("equal Gene", "guide", level, dots=False, line=True))
        drawn.caption += " Gene is L_S + 2 U_sgd, so all above the dashed line are worse than the best."
    yield drawn


def truth_charts(run: RunView) -> Iterator[Chart]:
    """Yield the charts of the score, and of the screen, against the true accuracy."""
    if not run.truth:
        return
    accuracies, y, noun = run.truth.accuracies, run.truth.title, run.noun
    if run.judgement and (series := _scatter(run, run.ranking(), by_index(run.ranking(), "score"), accuracies)):
        scores, best = [point.x for each in series for point in each.points], run.judgement["pool_best_accuracy"]
        series.append(Series("pool's best", "guide", [Point(min(scores), best), Point(max(scores), best)], False, True))
        caption = f"The {noun}s scored in full. The regret is the selected {noun}'s distance below the dashed line."
        yield chart("Score against accuracy", caption, _title(run), y, series)
    if run.screen and (series := _scatter(run, run.screened, by_index(run.screened, "score"), accuracies)):
        x = f"{run.strategy.screen} ({run.screen.direction})"
        yield chart("Screen against accuracy", f"Every connected {noun} that the screen measured.", x, y, series)


def curve_charts(run: RunView) -> list[Chart]:
    """Return the curves of the best candidates that have trained. One point is no curve."""
    leaders = (*run.ranking()[:_CURVES], *run.stopped[:_CURVES])
    best = [trial for trial in leaders if trial.steps or trial.gene is not None][:_CURVES]
    means = first = ""
    if any(trial.repeats for trial in best):
        first = f" From the first {run.strategy.round_noun}."
        means = first if run.strategy.folds > 1 else " Means over the seeds."

    def curves(title: str, caption: str, x: str, y: str, points: Callable[[Trial], list[Point]]) -> list[Chart]:
        series = [Series(run.name(t), f"c{place}", points(t), line=True) for place, t in enumerate(best)]
        return [chart(title, caption, x, y, series, from_zero=True)] if any(len(s.points) > 1 for s in series) else []

    def recorded(name: str) -> Callable[[Trial], list[Point]]:
        return lambda trial: [Point(at["step"], at[name]) for at in trial.curve if at.get(name) is not None]

    def by_epoch(trial: Trial) -> list[Point]:
        return [Point(epoch, score.gene) for epoch, score in enumerate(trial.epochs, start=1)]

    def by_stage(name: str) -> Callable[[Trial], list[Point]]:
        def points(trial: Trial) -> list[Point]:
            own = (
                (line.steps, line.value(name)) for line in run.lines if line.index == trial.index and not line.repeats
            )
            return sorted({Point(steps, value) for steps, value in own if steps and value is not None})

        return points

    loss = "The mean over the training batches since the previous point."
    if run.shows_gene:
        loss += " L_S is measured apart, on the probe."
    staged = "At the end of each stage." + first
    losses = [
        *curves("Training loss", loss + first, "Step", "Batch loss", recorded("batch_loss")),
        *curves("Validation loss by stage", staged, "Step", "Validation loss", by_stage("validation_loss")),
    ]
    if not run.shows_gene:
        return losses
    return [
        *losses,
        *curves("U_sgd during training", "It adds up over the steps." + first, "Step", "U_sgd", recorded("u_sgd")),
        *(
            curves("Gene by epoch", "After each whole epoch." + means, "Epoch", "Gene", by_epoch)
            or curves("Gene by stage", staged, "Step", "Gene", by_stage("gene"))
        ),
    ]


def training_charts(training: TrainingView) -> Iterator[Chart]:
    """Yield a full training's curves: its losses, and its quality metric on held-out samples."""
    result, curve = training.result, training.result.get("validation_curve", ())
    losses, qualities = (
        [Point(at["epoch"], at[name]) for at in curve if at[name] is not None] for name in ("loss", "metric")
    )
    trained = [Point(epoch, loss) for epoch, loss in enumerate(result.get("epoch_losses", ()), start=1)]
    if trained:
        series = [Series("held out", "c0", losses, line=True), Series("training", "c1", trained, line=True)]
        caption = "The training loss is the mean over an epoch's batches, while the weights change."
        yield chart("Loss", caption, "Epoch", "Loss", series, from_zero=True)
    if qualities and training.quality:
        name = QUALITY_METRICS[training.quality["metric"]].label
        caption = (
            f"On at most 2,000 held-out {training.sample_noun}s. Nothing was chosen by it: the last epoch is kept."
        )
        series = [Series("held out", "c0", qualities, line=True)]
        yield chart(f"Held-out {name}", caption, "Epoch", name[0].upper() + name[1:], series, from_zero=True)


def _scatter(run: RunView, trials: Sequence[Trial], xs: Values, ys: Values) -> list[Series]:
    """Return the series of the best, of the others of the ranking, and of the rest, as far as they have both values."""
    kinds = {trial.index: "no better than a constant" for trial in run.ranking()}
    kinds |= {trial.index: "scored in full" for trial in run.learners}
    best = run.ranking()[:1]
    kinds |= {trial.index: "best" for trial in best}
    styles = {
        "best": "best",
        "scored in full": "other",
        "no better than a constant": "c3",
        "not scored in full": "rest",
    }
    series = []
    for kind, style in styles.items():
        members = [trial for trial in trials if kinds.get(trial.index, "not scored in full") == kind]
        if points := _points(run, members, xs, ys):
            series.append(Series(points[0].name if kind == "best" else kind, style, points))
    return series


def _points(run: RunView, trials: Sequence[Trial], xs: Values, ys: Values) -> list[Point]:
    places = ((xs.get(trial.index), ys.get(trial.index), trial) for trial in trials)
    return [Point(x, y, run.name(trial)) for x, y, trial in places if x is not None and y is not None]


def _staircase(corners: Sequence[Point]) -> list[Point]:
    """Return a line that holds each corner's height until the next."""
    return [corners[0], *(point for last, corner in pairwise(corners) for point in (Point(corner.x, last.y), corner))]


def _title(run: RunView) -> str:
    return f"{run.score_label} ({run.score.direction})"
