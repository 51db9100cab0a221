"""The errors that users meet."""

import math
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """A mistake in the input. The message names the cause, and the command line shows it with no traceback.

    An argument is named in backticks, as `probe_size`. The command line turns that into its flag.
    """


class UnmeasurableError(UserError):
    """This model or loss can be trained, but has no per-sample gradients from which to measure Gene."""


class UnknownOptimizerError(UnmeasurableError):
    """Gene cannot be measured under this optimiser, because the metric in which it moves is not known."""


class MissingExtraError(UserError, ModuleNotFoundError):
    """A feature needs packages that only one of the extras installs."""

    @classmethod
    def of(cls, extra: str, feature: str) -> "MissingExtraError":
        return cls(f"{feature} needs the extra `{extra}`: pip install 'gene-nas[{extra}]'")


class DivergedError(ArithmeticError):
    """Training left the range in which a score means anything."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import into an error that says which extra to install."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError.of(extra, feature) from error


def require_range(name: str, value: float, low: float, high: float = math.inf) -> None:
    if not low <= value <= high or value == math.inf:
        bounds = f"at least {low:,}" if high == math.inf else f"between {low:,} and {high:,}"
        raise UserError(f"{name} must be {bounds}, not {value}")


def require_positive(name: str, value: float) -> None:
    if not (math.isfinite(value) and value > 0):
        raise UserError(f"{name} must be a finite number above 0, not {value}")


def require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UserError(f"unknown {name} {value!r}: choose from {', '.join(choices)}")


def require_seed(name: str, seed: int) -> None:
    require_range(name, seed, 0, 2**32 - 1)


def require_share(name: str, share: float) -> None:
    if not 0 <= share < 1:
        raise UserError(f"{name} is a share of the samples, from 0 to below 1, not {share}")
