"""Whether an average of networks can be saved, and keeps the limits of its search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gene_nas.errors import UserError
from gene_nas.metrics.metric import Candidate
from gene_nas.metrics.size import count_size
from gene_nas.models.average import averaged_network
from gene_nas.models.latency import latency
from gene_nas.models.predictor import shipped_interface
from gene_nas.scores import LATENCY, SIZES, TRAINED
from gene_nas.search.latency_sources import time_on_device
from gene_nas.search.training_job import TrainingJob
from gene_nas.spec import Recipe
from gene_nas.storage.model_file import Member
from gene_nas.tasks.seeding import CPU, seeded
from gene_nas.tasks.task import Model, reference_tensor
from gene_nas.training.fidelity import require_trained_function
from search_spaces import NetworkShape

_HEADROOM = 1.05  # for this machine's timings, so that the model is within its limit when it is timed again
_TIMEOUT_MINUTES = 2


@dataclass
class _Averaged(Candidate):
    """A candidate that builds the average of its members, so that it is measured as any other is."""

    members: Sequence[Candidate] = field(default=(), kw_only=True)

    def build(self, recipe: Recipe, shape: NetworkShape | None = None) -> Model:
        networks = [member.build(recipe, shape)[0] for member in self.members]
        return averaged_network(networks, [1] * len(networks), self.task.interface(recipe)), None


def obstacle(job: TrainingJob, members: Sequence[Member]) -> str | None:
    """Return why the members cannot be the job's model, or None if they can. Nothing is trained."""
    recipe = job.spec.recipe
    candidates = [job.candidate(member) for member in members]
    average = _Averaged(job.space, job.spec.arch, job.task, recipe, recipe, job.spec.seed, CPU, members=candidates)
    try:
        with seeded(job.spec.seed):
            cause = _broken_limit(job, average) or _unlike_members(average)
    except Exception as error:  # the user's models can raise anything
        if job.spec.built_in_space and not isinstance(error, UserError):
            raise
        cause = f"fails: {error}"
    return cause and f"an average of {len(members)} {cause}"


def _broken_limit(job: TrainingJob, average: _Averaged) -> str | None:
    limits = job.finalists.limits
    if unknown := [name for name in limits if name not in (*SIZES, *TRAINED)]:
        return f"cannot be held to the limit on {unknown[0]}"
    network, _ = average.build(average.recipe)
    size = count_size(network, job.task.example(average.recipe, reference_tensor(network))[0])
    for name, value in (("parameters", size.parameters), ("macs", size.macs)):
        if name in limits and value > limits[name]:
            return f"has {value:,} {name}, and the limit is {limits[name]:,.10g}"
    if LATENCY in limits and (milliseconds := _latency(job, average)) > limits[LATENCY]:
        return f"may take {milliseconds:.3g} ms, and the limit is {limits[LATENCY]:.3g}"
    return None


def _latency(job: TrainingJob, average: _Averaged) -> float:
    """Time the average's ONNX file as the search timed a candidate's. A table knows only the members."""
    source = job.finalists.latency_source()
    if source is None:
        return _HEADROOM * latency(average)[LATENCY]
    if not isinstance(source, Mapping):
        return time_on_device(source, average, job.finalists.trials[0], _TIMEOUT_MINUTES)
    if not all(member.arch in source for member in average.members):
        raise UserError("the table of latencies lacks a member")
    return sum(source[member.arch] for member in average.members)


def _unlike_members(average: _Averaged) -> str | None:
    """Refuse now what would fail after the training, or would hold all members to batches of one."""
    task = average.task
    mixing = set()
    for member in average.members:
        network, _ = member.build(average.recipe)
        require_trained_function(network, task.example(average.recipe, reference_tensor(network))[0])
        mixing.add(shipped_interface(network, task, average.recipe).mixes_batch)
    return "has a member that mixes its batch" if len(mixing) > 1 else None
