"""Gene as an evaluator of NNI's architecture search."""

from typing import Any

from torch import nn

from gene_nas.api.score import gene_score
from gene_nas.errors import needs_extra

with needs_extra("nni", "the adapter for NNI"):
    import nni
    from nni.nas.evaluator import FunctionalEvaluator

__all__ = ["gene_evaluator"]


def gene_evaluator(data: Any, **options: Any) -> FunctionalEvaluator:
    """Return an evaluator that scores each model by `gene_score`. It reports minus Gene, because NNI maximises.

    An NNI experiment serialises the arguments, up to a few kilobytes. Give it a Dataset that loads its own files,
    as in `nni.trace(MyDataset)(folder)`.
    """
    return FunctionalEvaluator(_evaluate, data=data, **options)


def _evaluate(model: nn.Module, data: Any, **options: Any) -> None:
    score = gene_score(model, data, callback=lambda _, each: nni.report_intermediate_result(-each.gene), **options)
    nni.report_final_result(-score.gene)
