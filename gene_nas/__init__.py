"""Gene, a generalisation score for PyTorch models, and a neural architecture search built on it.

The names in `__all__` are the public API. They load on first use, so the command line starts without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gene_nas.api.load import load_model
    from gene_nas.api.score import gene_score
    from gene_nas.api.search import run_search
    from gene_nas.errors import DivergedError
    from gene_nas.gradients import GradientMoments, gradient_moments, gradient_paths, register_rule
    from gene_nas.metrics.gene import GeneTracker
    from gene_nas.trial import GeneScore, Trial

__version__ = "0.1.0"
__all__ = [
    "DivergedError",
    "GeneScore",
    "GeneTracker",
    "GradientMoments",
    "Trial",
    "gene_score",
    "gradient_moments",
    "gradient_paths",
    "load_model",
    "register_rule",
    "run_search",
]

_HOMES = {
    "DivergedError": "errors",
    "GeneScore": "trial",
    "GeneTracker": "metrics.gene",
    "GradientMoments": "gradients",
    "Trial": "trial",
    "gene_score": "api.score",
    "gradient_moments": "gradients",
    "gradient_paths": "gradients",
    "load_model": "api.load",
    "register_rule": "gradients",
    "run_search": "api.search",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
