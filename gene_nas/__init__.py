"""Gene, a score for PyTorch models from a generalisation bound, and a neural architecture search built on it.

The names in `__all__` are the public API. They load on first use, so the command line starts without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gene_nas.api.bound import run_bound_experiment
    from gene_nas.api.doctor import diagnose
    from gene_nas.api.export import export_model
    from gene_nas.api.load import load_model
    from gene_nas.api.predict import predict
    from gene_nas.api.score import gene_score
    from gene_nas.api.search import plan_search, run_search, score_candidate
    from gene_nas.api.train import plan_training, train_model
    from gene_nas.diagnosis.findings import Diagnosis
    from gene_nas.errors import DivergedError, UnknownOptimizerError
    from gene_nas.evaluation.benchmark.run import run_benchmark
    from gene_nas.evaluation.regret import evaluate_runs
    from gene_nas.evaluation.small_data.run import run_small_data_benchmark
    from gene_nas.gradients import GradientMoments, gradient_moments, gradient_paths, register_rule
    from gene_nas.metrics.gene import GeneTracker
    from gene_nas.metrics.gene.influence import InfluenceTracker
    from gene_nas.metrics.metric import Candidate, Metric, Training
    from gene_nas.models.onnx_file import ExportedModel
    from gene_nas.models.predictions import Predictions
    from gene_nas.planning.search_plan import SearchPlan
    from gene_nas.planning.training_plan import TrainingPlan
    from gene_nas.report.write import write_report
    from gene_nas.scores import Score
    from gene_nas.search.result import SearchResult
    from gene_nas.search.samplers import Sampler, SearchState
    from gene_nas.search.winner import TrainingResult
    from gene_nas.tasks.task import Task
    from gene_nas.trial import GeneScore, Trial

__version__ = "0.3.0"
__all__ = [
    "Candidate",
    "Diagnosis",
    "DivergedError",
    "ExportedModel",
    "GeneScore",
    "GeneTracker",
    "GradientMoments",
    "InfluenceTracker",
    "Metric",
    "Predictions",
    "Sampler",
    "Score",
    "SearchPlan",
    "SearchResult",
    "SearchState",
    "Task",
    "Training",
    "TrainingPlan",
    "TrainingResult",
    "Trial",
    "UnknownOptimizerError",
    "diagnose",
    "evaluate_runs",
    "export_model",
    "gene_score",
    "gradient_moments",
    "gradient_paths",
    "load_model",
    "plan_search",
    "plan_training",
    "predict",
    "register_rule",
    "run_benchmark",
    "run_bound_experiment",
    "run_search",
    "run_small_data_benchmark",
    "score_candidate",
    "train_model",
    "write_report",
]

_MODULES = {
    "api.bound": ("run_bound_experiment",),
    "api.doctor": ("diagnose",),
    "api.export": ("export_model",),
    "api.load": ("load_model",),
    "api.predict": ("predict",),
    "api.score": ("gene_score",),
    "diagnosis.findings": ("Diagnosis",),
    "api.search": ("plan_search", "run_search", "score_candidate"),
    "api.train": ("plan_training", "train_model"),
    "planning.search_plan": ("SearchPlan",),
    "planning.training_plan": ("TrainingPlan",),
    "search.winner": ("TrainingResult",),
    "errors": ("DivergedError", "UnknownOptimizerError"),
    "evaluation.regret": ("evaluate_runs",),
    "evaluation.benchmark.run": ("run_benchmark",),
    "evaluation.small_data.run": ("run_small_data_benchmark",),
    "gradients": ("GradientMoments", "gradient_moments", "gradient_paths", "register_rule"),
    "metrics.gene": ("GeneTracker",),
    "metrics.gene.influence": ("InfluenceTracker",),
    "metrics.metric": ("Candidate", "Metric", "Training"),
    "models.onnx_file": ("ExportedModel",),
    "models.predictions": ("Predictions",),
    "report.write": ("write_report",),
    "scores": ("Score",),
    "search.result": ("SearchResult",),
    "search.samplers": ("Sampler", "SearchState"),
    "tasks.task": ("Task",),
    "trial": ("GeneScore", "Trial"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
