"""Which spellings in a column are one label, and which differ on purpose, as CO and Co do."""

import statistics
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gene_nas.tasks.tables.cells import YES_OR_NO, category_positions, count_categories

_FEWEST_ROWS = 5  # of a spelling that is no slip
_LONGEST_CODE = 3
_LEAST_SHARE_OF_CODE = 0.1  # of the rows that spell it in any case
_LEAST_SHARE_OF_WORD = 1 / 3
_TIMES_THE_USUAL_SHARE = 5
_MOST_NOTICES = 3
_ANSWERS = YES_OR_NO | {"m"}


def find_labels(text: pd.Series) -> list[str]:
    """Return a column's labels, each under its commonest spelling.

    Careless typing varies the letter case of all labels alike. So another case is a label of its own where it is
    common, while the other labels hardly vary.

    >>> find_labels(pd.Series(["CO", "Co", "NaCl"] * 10))
    ['CO', 'NaCl', 'Co']
    >>> find_labels(pd.Series(["Cat", "Cat", "cat", "Dog", "Dog", "DOG"] * 10))
    ['Cat', 'Dog']
    """
    totals = count_categories(text)
    labels = list(totals)
    if sum(label.casefold() in _ANSWERS for label in labels) >= max(2, len(labels) - 1):
        return labels
    variants = _other_cases(text, labels)
    shares = {label: sum(variants[label].values()) / totals[label] for label in labels if _has_case(label)}
    for label in filter(variants.get, shares):
        usual = statistics.median_low([share for other, share in shares.items() if other != label] or [0])
        least = _LEAST_SHARE_OF_CODE if len(label) <= _LONGEST_CODE else _LEAST_SHARE_OF_WORD
        fewest = max(_FEWEST_ROWS, totals[label] * max(least, _TIMES_THE_USUAL_SHARE * usual))
        labels += [spelling for spelling, count in variants[label].items() if count >= fewest]
    return labels


def describe_cases(text: pd.Series, labels: Sequence[str]) -> tuple[str, ...]:
    """Return sentences on the spellings that differ only in letter case: which are one class, and which are not.

    >>> describe_cases(pd.Series(["Cat", "Cat", "CAT", "Dog"], name="pet"), ["Cat", "Dog"])[0][:69]
    "In 'pet', another letter case counts as the same class: 'CAT' (1) as "
    """
    merged = [
        f"{spelling!r} ({count:,}) as {label!r}"
        for label, variants in _other_cases(text, labels).items()
        for spelling, count in variants.items()
    ]
    alike: dict[str, list[str]] = {}
    for label in labels:
        alike.setdefault(label.casefold(), []).append(repr(label))
    apart = [" and ".join(group) for group in alike.values() if len(group) > 1]
    sentences = []
    if merged:
        sentences.append(
            f"In {text.name!r}, another letter case counts as the same class: {_first_few(merged)}. "
            "If those are classes of their own, give them other names."
        )
    if apart:
        sentences.append(
            f"In {text.name!r}, some classes differ only in letter case: {_first_few(apart)}. "
            "If they are one class, spell them alike."
        )
    return tuple(sentences)


def _other_cases(text: pd.Series, labels: Sequence[str]) -> dict[str, dict[str, int]]:
    """Return for each label the spellings that count as it in another letter case, with their numbers of rows."""
    counts = text.value_counts()
    positions = category_positions(counts.index.to_series(), labels)
    variants: dict[str, dict[str, int]] = {label: {} for label in labels}
    for place in np.flatnonzero(positions >= 0):
        spelling, label = counts.index[place], labels[positions[place]]
        if spelling != label and spelling.casefold() == label.casefold():
            variants[label][spelling] = int(counts.iloc[place])
    return variants


def _has_case(label: str) -> bool:
    return label.lower() != label.upper()


def _first_few(parts: Sequence[str]) -> str:
    more = f"; and {len(parts) - _MOST_NOTICES:,} more" if len(parts) > _MOST_NOTICES else ""
    return "; ".join(parts[:_MOST_NOTICES]) + more
