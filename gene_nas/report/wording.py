"""How measurements and choices are written, on the page and in the terminal alike."""

from collections.abc import Mapping
from typing import Any

from gene_nas.metrics.quality import QUALITY_METRICS
from gene_nas.report.evidence import quality_text
from gene_nas.scores import ESTIMATED_LATENCY, LABELS, LATENCY, QUALITIES, validation_name

QUALITY_OF = {validation_name(name): name for name in QUALITIES}
LATENCIES = (LATENCY, ESTIMATED_LATENCY)
WHAT_GENE_IS = "is a score from a bound, and no estimate of the test loss."


def label(measurement: str) -> str:
    """Return a measurement's name within a sentence. A user's own keeps its name."""
    if measurement in QUALITY_OF:
        return f"validation {QUALITY_METRICS[QUALITY_OF[measurement]].label}"
    return LABELS.get(measurement, measurement)


def heading(measurement: str) -> str:
    """Return a measurement's name as a heading. A user's own keeps its name."""
    text = label(measurement)
    return text[0].upper() + text[1:] if text != measurement or measurement == "parameters" else text


def number(value: float | None, measurement: str | None = None) -> str:
    """Return a value with as many digits as a reader needs, in the manner of its measurement.

    >>> number(2 / 3), number(12345), number(0.9123, "validation_accuracy"), number(2 / 3, "latency_ms"), number(None)
    ('0.66667', '12,345', '91.2%', '0.667', '')
    """
    if value is None:
        return ""
    if measurement in QUALITY_OF:
        return quality_text(QUALITY_OF[measurement], value)
    if isinstance(value, int):
        return f"{value:,}"
    digits = 3 if measurement in LATENCIES and value < 999 else 5  # a timing has no more
    return f"{value:#.{digits}g}".removesuffix(".")


def choice_text(value: Any) -> str:
    """Return one choice, with a number rounded for reading."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def choices_text(params: Mapping[str, Any]) -> str:
    """Return a candidate's choices on one line.

    >>> choices_text({"depth": 2, "lr": 0.0048804416})
    'depth 2, lr 0.00488'
    """
    return ", ".join(f"{name} {choice_text(value)}" for name, value in params.items())
