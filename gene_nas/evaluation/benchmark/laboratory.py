"""Trials for a comparison: from the store where it has them, and else measured and stored."""

import time
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from gene_nas.config import Recipe
from gene_nas.errors import UserError
from gene_nas.evaluation.benchmark.store import Assay, Store
from gene_nas.executors.launch import launch
from gene_nas.executors.placement import Placement
from gene_nas.executors.protocol import Executor, MakeRunner
from gene_nas.scores import TRAINED_INSTRUMENTS, Score
from gene_nas.search.crew import settle_precision
from gene_nas.search.worker import Worker, unmeasured
from gene_nas.tasks.images.image_set import ImageSet
from gene_nas.trial import Job, Trial
from search_spaces import SearchSpace

Watcher = Callable[[Iterable[Trial], str, int], Iterable[Trial]]


class _CoreTimed(Worker):
    """On a CPU its seconds are those of the cores, so other load on the machine does not count as a method's cost."""

    def run(self, job: Job) -> Trial:
        start = time.process_time()
        trial = super().run(job)
        return replace(trial, seconds=time.process_time() - start) if self.hardware.device == "cpu" else trial


class Laboratory:
    """Images are loaded and workers started only if something is missing. The workers last as long as `stack`.

    `watch(trials, name, count)` passes new trials on as they end, and may display them.
    """

    def __init__(
        self,
        space: SearchSpace,
        store: Store,
        load: Callable[[], ImageSet],
        placement: Placement,
        stack: ExitStack,
        watch: Watcher = lambda trials, name, count: trials,
        make_runner: MakeRunner | None = None,
    ) -> None:
        self.space, self._store, self._load, self._placement = space, store, load, placement
        self._stack, self._watch, self._make_runner = stack, watch, make_runner
        self._scratch = Path(stack.enter_context(TemporaryDirectory()))
        self._reached: dict[tuple[Recipe | None, int, int], Assay] = {}  # whose checkpoint a cell has in the scratch
        facts = store.manifest.get("data") or self._describe_data()
        self.train_size: int = facts["images"]
        self.unmeasured = cache(partial(unmeasured, space, classes=facts["classes"]))

    def trials(
        self, cells: Collection[int], criterion: Score, recipe: Recipe, seed: int, stop: int | None = None
    ) -> dict[int, Trial]:
        """With all that the criterion reads, after `stop` steps or all. `seconds` counts from the first step."""
        recipe.require_probe_fits(self.train_size)
        training = Assay(seed, None, recipe, stop or recipe.total_steps(self.train_size))
        assays = [training] if criterion.needs_training else []
        for name in criterion.instruments:
            assays.append(replace(training, instrument=name) if name in TRAINED_INSTRUMENTS else Assay(seed, name))
        for assay in assays:
            self._complete(assay, cells)
        return {index: self._trial(index, assays) for index in cells}

    def _trial(self, index: int, assays: list[Assay]) -> Trial:
        rows = [self._store.rows(assay)[index] for assay in assays]
        trained = [row for assay, row in zip(assays, rows, strict=True) if assay.recipe]
        untrained = [row for assay, row in zip(assays, rows, strict=True) if not assay.recipe]
        seconds = sum(row["seconds"] or 0 for row in untrained + trained[-1:])  # an instrument's include its training
        measures = {name: value for row in rows for name, value in row.items() if name != "seconds"}
        failed = any(row.get("gene") is None for row in trained)
        return replace(self.unmeasured(index), status="failed" if failed else "ok", measures=measures, seconds=seconds)

    def _complete(self, assay: Assay, cells: Collection[int]) -> None:
        if not (missing := [index for index in cells if index not in self._store.rows(assay)]):
            return
        recipe, instruments = self._register(assay), (assay.instrument,) if assay.instrument else ()
        reached = {index: self._reached.get((assay.recipe, assay.seed, index)) for index in missing}
        starts = {index: start for index, start in reached.items() if start and start.stop <= assay.stop}

        def job(index: int) -> Job:
            checkpoint = self._checkpoint(starts[index], index).read_bytes() if index in starts else None
            return Job(index, self.space.arch(index), recipe, assay.seed, instruments, assay.stop, checkpoint)

        for trial in self._watch(self._executor.run(map(job, missing)), assay.name, len(missing)):
            if not trial.is_settled:
                raise UserError(f"cell {trial.index} could not be measured: {trial.reason}")
            before = self._store.rows(starts[trial.index])[trial.index]["seconds"] if trial.index in starts else 0
            self._store.add(assay, trial, trial.seconds + (before or 0))
            if trial.checkpoint and not instruments:
                self._checkpoint(assay, trial.index).write_bytes(trial.checkpoint)
                self._reached[assay.recipe, assay.seed, trial.index] = assay

    def _checkpoint(self, assay: Assay, index: int) -> Path:
        return self._scratch / f"{assay.name}-{index}.pt"

    def _register(self, assay: Assay) -> Recipe:
        """Note the assay in the manifest. Its precision is settled once, so that its rows can be compared."""
        workers, recipe = self._executor.workers, assay.recipe or Recipe()
        entry = asdict(assay) | {"precision": settle_precision(recipe.precision, workers), "hardware": []}
        entry = self._store.manifest["assays"].setdefault(assay.name, entry)
        entry["hardware"] = sorted({*entry["hardware"], *(worker_info.hardware.name for worker_info in workers)})
        self._store.write_manifest()
        return replace(recipe, precision=entry["precision"])

    @cached_property
    def _data(self) -> ImageSet:
        return self._load()

    @cached_property
    def _executor(self) -> Executor:
        if self._describe_data()["sha256"] != self._data.fingerprint():
            raise UserError(
                f"{self._store.path} was measured on other images: give the same --data-dir, or a new --out"
            )
        placement = self._placement
        runner = self._make_runner or partial(_CoreTimed, self.space, self._data, placement.device, placement.threads)
        return self._stack.enter_context(launch(placement, runner, len(self.space)))

    def _describe_data(self) -> dict:
        facts = {"images": len(self._data), "classes": self._data.classes, "sha256": self._data.fingerprint()}
        return self._store.manifest.setdefault("data", facts)
