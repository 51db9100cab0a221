"""The trials of a benchmark: from its folder where that has them, and else measured and stored."""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from gene_nas.errors import UserError
from gene_nas.executors.launch import launch
from gene_nas.executors.protocol import Executor, MakeRunner
from gene_nas.metrics.metric import FunctionMetric, Metric
from gene_nas.planning.own_metrics import OwnMetrics
from gene_nas.scores import BATCH_LOSSES, Score
from gene_nas.search.catalogue import metrics_for
from gene_nas.search.pool import settle_precision
from gene_nas.search.worker import Worker, unmeasured
from gene_nas.spec import Recipe, Resources
from gene_nas.storage.score_folder import ImagesRecord, JobKind, JournalRecord, ScoreFolder, ScoresRecord
from gene_nas.tasks.task import Task
from gene_nas.trial import Job, Trial
from search_spaces import NumberedSpace, SearchSpace


class _CoreTimed(Worker):
    """A worker whose seconds on a CPU are those of the cores, so that other load does not count as a search's cost."""

    def run(self, job: Job) -> Trial:
        start = time.process_time()
        trial = super().run(job)
        return replace(trial, seconds=time.process_time() - start) if self.hardware.device == "cpu" else trial


class TrialCache:
    """Gives the trials of a benchmark's cells, and measures each only once.

    The task is loaded and workers are started only if something is missing. The workers last as long as `stack`.
    `on_progress` is given the title of each measurement, and the share of it that is done.
    """

    def __init__(
        self,
        folder: ScoreFolder,
        space: SearchSpace,
        load_task: Callable[[], Task],
        resources: Resources,
        stack: ExitStack,
        own: OwnMetrics | None = None,
        on_progress: Callable[[str, float], object] | None = None,
        make_runner: MakeRunner | None = None,
    ) -> None:
        self._folder, self._load_task, self._resources, self._stack = folder, cache(load_task), resources, stack
        self._own, self._on_progress, self._make_runner = own or OwnMetrics(), on_progress, make_runner
        self._space = NumberedSpace(space)
        self._scratch = Path(stack.enter_context(TemporaryDirectory()))
        self._reached: dict[tuple[JobKind, int], JobKind] = {}  # by training and cell, the job that left a checkpoint
        if not folder.is_started:
            folder.write_record(ScoresRecord(self._describe_images()))
        self._record = folder.read_record()
        self.train_size = self._record.data.images
        self.formula = self._space.formula
        self.unmeasured = cache(
            lambda index: unmeasured(self._space, index, space.arch(index), self._record.data.classes, None)
        )

    def trials(
        self, cells: Collection[int], score: Score, recipe: Recipe, seed: int, stop: int | None = None
    ) -> dict[int, Trial]:
        """Return trials with all that the score reads, after `stop` steps or all. `seconds` counts from step 0."""
        kinds = self._kinds(score, recipe, seed, stop)
        for kind, metric in kinds.items():
            if missing := [index for index in cells if not self._holds(kind, index, score)]:
                self._measure(kind, metric, missing)
        return self.stored(cells, score, recipe, seed, stop)

    def stored(
        self, cells: Collection[int], score: Score, recipe: Recipe, seed: int, stop: int | None = None
    ) -> dict[int, Trial]:
        """Return those of `trials` for which nothing has to be measured."""
        journals = {kind: self._folder.trials(kind) for kind in self._kinds(score, recipe, seed, stop)}
        whole = (index for index in cells if all(self._holds(kind, index, score) for kind in journals))
        return {index: self._merged(index, journals) for index in whole}

    def _holds(self, kind: JobKind, index: int, score: Score) -> bool:
        """Whether a job is stored, with every measurement of its training that the score reads."""
        trial = self._folder.trials(kind).get(index)
        if trial is None or trial.status == "failed" or not kind.stop:
            return trial is not None
        return all(name in trial.measures for name in score.weights if name in BATCH_LOSSES)

    def _kinds(self, score: Score, recipe: Recipe, seed: int, stop: int | None) -> dict[JobKind, Metric | None]:
        """Return the jobs that a score needs, each with its metric. Scores that share a job share its journal."""
        recipe.require_probe_fits(self.train_size)
        training = JobKind(seed, None, recipe, stop or recipe.total_steps(self.train_size))
        metrics, kinds = metrics_for(score.weights, self._own.metrics), dict[JobKind, Metric | None]()
        if score.needs_training and not any(metric.watches for metric in metrics):
            kinds[training] = None
        for metric in metrics:
            digest = self._own.scores[metric.name].digest if metric.name in self._own.metrics else None
            kind = replace(training, metric=metric.name, digest=digest)
            if not (metric.needs_training or metric.watches):
                may_read_recipe = digest and not isinstance(metric, FunctionMetric)
                kind = replace(kind, recipe=recipe if may_read_recipe else None, stop=0)
            kinds[kind] = metric
        return kinds

    def _merged(self, index: int, journals: Mapping[JobKind, Mapping[int, Trial]]) -> Trial:
        """Join a cell's jobs into one trial. The seconds of a metric after training include that training."""
        trained = [journal[index] for kind, journal in journals.items() if kind.stop]
        untrained = [journal[index] for kind, journal in journals.items() if not kind.stop]
        parts, cell = untrained + trained, self.unmeasured(index)
        return replace(
            next((part for part in parts if part.status == "failed"), parts[-1] if parts else cell),
            arch=cell.arch,
            connected=cell.connected,
            parameters=cell.parameters,
            macs=cell.macs,
            measures={name: value for part in parts for name, value in part.measures.items()},
            seconds=sum(part.seconds for part in untrained + trained[-1:]),
        )

    def _measure(self, kind: JobKind, metric: Metric | None, cells: list[int]) -> None:
        """Run and store one kind of job. A training goes on from the checkpoint of a shorter one, if there is one."""
        recipe, metrics = self._register(kind), (metric,) if metric else ()
        is_training = metric is None or metric.watches  # and not just a look at the trained model
        training = replace(kind, stop=0) if is_training else JobKind(kind.seed, None, kind.recipe)
        reached = {index: self._reached.get((training, index)) for index in cells}
        starts = {index: start for index, start in reached.items() if start and start.stop <= kind.stop}

        def job(index: int) -> Job:
            checkpoint = self._checkpoint(training, index).read_bytes() if index in starts else None
            return Job(index, self._space.arch(index), recipe, kind.seed, metrics, kind.stop, checkpoint)

        title = f"Measuring {len(cells):,} {'cell' if len(cells) == 1 else 'cells'} for {kind.name}"
        show = partial(self._on_progress or (lambda *_: None), title)
        show(0.0)
        for done, trial in enumerate(self._executor.run(map(job, cells)), start=1):
            if not trial.is_settled:
                raise UserError(f"{kind.metric or 'the training'} failed on cell {trial.index}: {trial.reason}")
            before = self._folder.trials(starts[trial.index])[trial.index].seconds if trial.index in starts else 0
            self._folder.add(kind, replace(trial, seconds=round(trial.seconds + before, 4), checkpoint=None))
            if trial.checkpoint and is_training:
                self._checkpoint(training, trial.index).write_bytes(trial.checkpoint)
                self._reached[training, trial.index] = kind
            show(done / len(cells))

    def _checkpoint(self, training: JobKind, index: int) -> Path:
        return self._scratch / f"{training.name}-{index}.pt"

    def _register(self, kind: JobKind) -> Recipe:
        """Note a journal in the manifest, and return its recipe. Its precision is settled once, for all its trials."""
        workers, recipe, journals = self._executor.workers, kind.recipe or Recipe(), self._record.journals
        entry = journals.get(kind.name) or JournalRecord(kind, settle_precision(recipe.precision, workers), [])
        hardware = sorted({*entry.hardware, *(worker.hardware.name for worker in workers)})
        journals[kind.name] = replace(entry, hardware=hardware)
        self._folder.write_record(self._record)
        return replace(recipe, precision=entry.precision)

    @cached_property
    def _executor(self) -> Executor:
        if self._describe_images() != self._record.data:
            raise UserError(
                f"{self._folder.path} was measured on other images: give the same `data_dir`, or a new `out`"
            )
        resources = self._resources
        runner = self._make_runner or partial(
            _CoreTimed, self._space, self._load_task(), resources.device, resources.threads
        )
        own_code = [self._space, *self._own.metrics.values()]
        return self._stack.enter_context(launch(resources, runner, len(self._space), own_code))

    def _describe_images(self) -> ImagesRecord:
        task = self._load_task()
        return ImagesRecord(len(task.train), task.outputs, task.fingerprint())
