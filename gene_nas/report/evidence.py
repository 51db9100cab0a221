"""The evidence that a model is good, in words: its quality with the uncertainty, its baselines, and its classes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gene_nas.metrics.quality import QUALITY_METRICS, within_interval
from gene_nas.scores import QUALITIES

Assessment = Mapping[str, Any]

_UNBALANCED = 2  # times as many samples in the largest class as in the smallest
_PERCENTAGES = ("accuracy", "balanced-accuracy")
_MOST_CLASSES = 20
_FEW = 10  # candidates, over which Spearman's correlation has a standard error of a third


def quality_text(metric: str, value: float | None) -> str:
    """Return a quality metric's value as people read it.

    >>> quality_text("accuracy", 0.9123), quality_text("auc", 0.9123), quality_text("rmse", 51234.5)
    ('91.2%', '0.912', '51,234')
    """
    if value is None:
        return "undefined"
    if metric in _PERCENTAGES:
        return f"{100 * value:.1f}%"
    if QUALITY_METRICS[metric].for_classes:
        return f"{value:.3f}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def rise_text(value: float, greatest: float) -> str:
    """Return a change of an error, with the decimals that give the greatest error four digits.

    >>> rise_text(0.01234, 1.5), rise_text(-0.00001, 1.5), rise_text(1234.5, 51234.5)
    ('0.012', '0.000', '1,234')
    """
    if not 1e-6 < greatest < 1e12:
        return f"{value:.3g}"
    decimals = max(0, 3 - math.floor(math.log10(greatest)))
    return f"{value:z,.{decimals}f}"


def with_interval(assessment: Assessment) -> str:
    """Return the value with its 95% interval."""
    value, low, high = (quality_text(assessment["metric"], assessment[name]) for name in ("value", "low", "high"))
    if assessment["value"] is None:
        return value
    if assessment["low"] is None:
        return f"{value} (too few groups for an interval)"
    return f"{value} (95% interval {low} to {high})"


def headline(assessment: Assessment, split: str, noun: str = "sample") -> str:
    """Return the sentence that a result leads with."""
    label = QUALITY_METRICS[assessment["metric"]].label
    return f"{split.capitalize()} {label}: {with_interval(assessment)}, on {assessment['samples']:,} {noun}s"


def close_calls(own: Assessment, baselines: Mapping[str, Assessment] | None) -> list[str]:
    """Return a sentence for each baseline that differs from the model by less than the model's uncertainty.

    >>> own = {"metric": "rmse", "value": 5, "low": 4, "high": 6}
    >>> close_calls(own, {"a": {"value": 4.5}, "b": {"value": 5}, "c": {"value": 3}, "d": {"value": None}})
    ['The gap to a is within the uncertainty: it may be chance that the model is behind.']
    >>> close_calls(own, {"a": {"value": 5.5}, "b": {"value": 7}})
    ['The gap to a is within the uncertainty: it may be chance that the model is ahead.']
    """
    sign = QUALITIES[own["metric"]]
    return [
        f"The gap to {name} is within the uncertainty: it may be chance that the model is "
        f"{'ahead' if sign * own['value'] > sign * other['value'] else 'behind'}."
        for name, other in (baselines or {}).items()
        if within_interval(other["value"], own) and other["value"] != own["value"]
    ]


def scope(figures: Mapping[str, Any]) -> str:
    """Return the sentence that says what an assessment or a result holds for, or nothing if it does not say."""
    return f"It holds for {figures['holds_for']}." if figures.get("holds_for") else ""


SECOND_TRAINING = "That figure is of a second training of the same network, which left out whole groups."


def threshold_sentence(result: Mapping[str, Any], noun: str) -> str:
    """Return the sentence on a training's threshold between two classes, or nothing if it has none."""
    if result.get("threshold") is None:
        return ""
    return (
        f"{result['class_names'][1]!r} is predicted where its probability is above {result['threshold']:g}. That "
        f"threshold was chosen on validation {noun}s. The figures, predict and the ONNX file all use it."
    )


def selection_caveat(noun: str, has_test: bool, tunes_threshold: bool) -> str:
    """Return the warning that goes with a winner's validation figure."""
    test = "tests it on unseen ones" if has_test else "has no unseen ones to test it on"
    chosen = "The winner and its threshold between the classes were" if tunes_threshold else "The winner was"
    return f"{chosen} chosen on these {noun}s, which flatters it. Its full training {test}."


def correlation_caveat(candidates: int) -> str:
    """Return the warning that goes with a rank correlation over few candidates, or nothing."""
    return f"Over only {candidates} candidates, a correlation may well be chance." if candidates < _FEW else ""


def needs_classes_shown(assessment: Assessment) -> bool:
    """Return whether one figure would hide something: the classes are unbalanced, or one is never found."""
    support = [count for count in assessment["support"] or () if count]
    return bool(support) and (max(support) >= _UNBALANCED * min(support) or 0 in assessment["recall"])


class ClassRow(NamedTuple):
    """One class's results. `predicted` counts its samples by the class that they were taken for."""

    name: str
    samples: int
    recall: float | None
    predicted: list[int]


def class_rows(assessment: Assessment, class_names: Sequence[str] | None) -> list[ClassRow]:
    """Return a row for each class, or for the 20 of the lowest recall.

    `predicted` has a count for each row, and then one for all other classes if there are any. It is empty if the
    assessment has no confusion matrix.
    """
    support, recall, confusion = assessment["support"], assessment["recall"], assessment["confusion"]
    shown: Sequence[int] = range(len(support))
    if len(support) > _MOST_CLASSES:
        shown = sorted(sorted((place for place in shown if support[place]), key=recall.__getitem__)[:_MOST_CLASSES])
    rows = []
    for place in shown:
        predicted = [confusion[place][other] for other in shown] if confusion else []
        if confusion and len(shown) < len(support):
            predicted.append(support[place] - sum(predicted))
        name = class_names[place] if class_names and place < len(class_names) else str(place)
        rows.append(ClassRow(name, support[place], recall[place], predicted))
    return rows


def model_contents(result: dict[str, Any], noun: str) -> list[str]:
    """Return sentences on which networks a trained model holds, and on whether it was refitted after its test.

    >>> model_contents({"members": [{"index": 7}, {"index": 2}], "why_no_more_members": None}, "row")
    ["The model is the average of 2 finalists, the search's numbers 7 and 2."]
    """
    numbers = [str(member["index"]) for member in result.get("members", ())]
    reason = result.get("why_no_more_members")
    sentences = []
    listed = ", ".join([*numbers[:-2], " and ".join(numbers[-2:])])
    if trees := result.get("trees"):
        networks = "the winner" if len(numbers) == 1 else f"{len(numbers)} finalists, the search's numbers {listed},"
        sentences.append(
            f"The model averages {networks} with {trees['rounds']} rounds of boosted trees, "
            f"which have a share of {trees['weight']:.0%}."
        )
    elif len(numbers) > 1:
        sentences.append(f"The model is the average of {len(numbers)} finalists, the search's numbers {listed}.")
        if reason:
            sentences.append(f"It has no more, since {reason}.")
    elif reason:
        sentences.append(f"The model is the winner alone, since {reason}.")
    if size := result.get("refit_samples"):
        sentences.append(
            f"After the test it was trained again on all {size:,} {noun}s, the held-out ones too, and that is the "
            f"saved model. The figures were measured before, on {result['train_samples']:,} training {noun}s."
        )
    return sentences
