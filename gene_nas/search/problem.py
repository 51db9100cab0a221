"""What a search is about: the four things that a user can replace."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from gene_nas.metrics.metric import Metric
from gene_nas.scores import TRAINED
from gene_nas.search.catalogue import metrics_for
from gene_nas.search.latency_sources import LatencySource
from gene_nas.search.samplers import Sampler
from gene_nas.spec import SearchSpec
from gene_nas.tasks.task import Task
from gene_nas.trial import Job, Trial
from search_spaces import Space


@dataclass(frozen=True)
class Problem:
    """The space, the task with its splits made, the user's metrics by name, and the user's sampler if there is one.

    `may_change` says that the space or the task is the user's code, which a resume must check. `latency` is the
    user's source of latencies, in place of this machine.
    """

    space: Space
    task: Task
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    sampler: Sampler | None = None
    may_change: bool = False
    latency: LatencySource | None = None

    @property
    def own_code(self) -> list[object]:
        """The user's objects that a worker must be able to load."""
        if self.may_change:
            return [self.space, self.task, *self.metrics.values()]
        return list(self.metrics.values())

    def needs_training(self, measurement: str) -> bool:
        own = self.metrics.get(measurement)
        return own.needs_training or own.watches if own else measurement in TRAINED

    def finalists(self, ranking: list[Trial], places: int) -> list[Trial] | None:
        """Return those that the space sends on from the screen, if it chooses them itself."""
        screened = {trial.arch: trial for trial in ranking}
        archs = self.space.finalists(list(screened), places, len(self.task.validation or ()))
        if archs is None:
            return None
        chosen: list[Trial] = []
        for arch in archs:
            if arch in screened:
                chosen.append(screened[arch])
                continue
            index = self.space.index(arch)
            assert index is not None
            chosen.append(replace(chosen[-1], index=index, arch=arch, params=self.space.params(arch)))
        return chosen

    def job(self, settings: SearchSpec, candidate: Trial, measurements: Iterable[str], stop: int | None) -> Job:
        """Return the job that takes these measurements, and any description that the candidate still lacks."""
        required = tuple(measurements)
        return Job(
            candidate.index,
            candidate.arch,
            settings.recipe,
            settings.train_seed,
            metrics_for(required, self.metrics),
            stop,
            final_recipe=settings.final_recipe,
            quality=settings.strategy.metric,
            tunes_threshold=settings.strategy.tunes_threshold,
            required=required,
            takes_size=candidate.parameters is None,
            takes_fingerprint=self.may_change and candidate.parameters is None,
        )
