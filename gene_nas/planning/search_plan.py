"""A search that is ready to start or to resume."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from gene_nas.executors.protocol import InProcess
from gene_nas.planning.dry_run import PREAMBLE, flag_values, spec_toml, toml_value
from gene_nas.planning.flags import Flags
from gene_nas.planning.inspection import PlanFacts
from gene_nas.search.engine import search
from gene_nas.search.pool import settle_precision
from gene_nas.search.problem import Problem
from gene_nas.search.ranking import with_scores
from gene_nas.search.result import RunState, SearchResult
from gene_nas.search.resuming import resumed_record
from gene_nas.search.runner import StageProgress, Watcher
from gene_nas.search.worker import Worker
from gene_nas.spec import Resources, SearchSpec
from gene_nas.spec.training import TRAIN_OPTIONS
from gene_nas.storage.run_folder import RunFolder
from gene_nas.trial import Trial


@dataclass(frozen=True)
class SearchPlan:
    """A search with its data and its space loaded and checked, and nothing written yet.

    Attributes:
        spec: The frozen value that determines its results. docs/reference/formats.md describes it.
        resources: Its workers, its device and its time.
        out: Its run folder.
    """

    spec: SearchSpec
    resources: Resources
    out: Path
    problem: Problem
    held_out: int  # the samples that the search never sees
    fits_length: bool  # whether it shortens its trainings to its time budget
    flags: Flags

    def run(self, on_trial: Callable[[Trial], object] | None = None) -> SearchResult:
        """Do the search, as `run_search` does."""

        def watch(trials: Iterable[Trial], _: StageProgress) -> Iterator[Trial]:
            for trial in trials:
                yield trial
                if on_trial:
                    on_trial(replace(trial, checkpoint=None, outputs=None))

        state = self.run_watched(watch)
        result = SearchResult(state, self.flags.get("space"), self.flags.get("dataset"), self.flags.get("test"))
        for alarm in state.alarms():
            warnings.warn(alarm, stacklevel=3)
        return result

    def run_watched(self, watch: Watcher) -> RunState:
        """Do the search while `watch` sees each stage, and return where it stands, even if nothing is selected."""
        return search(self.problem, self.spec, self.resources, self.out, watch, fits_length=self.fits_length)

    def measure_first(self) -> Trial:
        """Measure the first listed candidate in this process, as the search would if it passed every stage."""
        problem = self.problem
        worker = partial(Worker, problem.space, problem.task, self.resources.device, self.resources.threads)
        executor = InProcess(worker)
        recipe = replace(self.spec.recipe, precision=settle_precision(self.spec.recipe.precision, executor.workers))
        arch = problem.space.canonical(self.spec.cells[0])
        candidate = Trial(index=problem.space.index(arch) or 0, arch=arch, status="ok")
        score = self.spec.strategy.score_named(self.spec.strategy.score)
        stop = None if score.needs_training else 0
        job = problem.job(replace(self.spec, recipe=recipe), candidate, score.weights, stop)
        (trial,) = executor.run([replace(job, takes_fingerprint=False)])
        return trial if score.sums_ranks else with_scores([trial], score)[0]

    def to_toml(self) -> str:
        """Return the spec as `--dry-run` prints it, with the origin of each value. `--config` reads it back."""
        spec = self.spec
        resumed_record(RunFolder(self.out), spec, self.problem)  # a run that this could not continue is refused
        values = flag_values(spec, spec.strategy, spec.recipe, self.resources) | {
            "score": self._source_of(spec.strategy.score),
            "screen": self._source_of(spec.strategy.screen),
            "front": spec.strategy.front and self._source_of(spec.strategy.front),
            "limits": {self._source_of(name): most for name, most in spec.strategy.limits.items()},
            "cells": self._listed(),
            "out": self.out,
        }
        text = spec_toml(values, self.flags, PlanFacts(spec, self.problem.task, self.problem.space))
        return "\n".join([PREAMBLE, text, *self._winner_comments()])

    def _source_of(self, name: str) -> str:
        """Return the `file.py:name` of one of the user's scores, and any other name as it is."""
        own = self.spec.strategy.own.get(name)
        return own.source if own and own.source else name

    def _listed(self) -> Any:
        """Return the list of candidates as it was given. One that came from the run comes from there again."""
        cells = self.flags.get("cells")
        return cells if isinstance(cells, str | os.PathLike | None) else self.spec.cells

    def _winner_comments(self) -> Iterator[str]:
        """Say in what the winner's training will differ from the search's."""
        if self.spec.final_recipe is None:
            return
        searched = flag_values(self.spec.recipe)
        lines = ["# By default, `train` will train the winner as above, but with"]
        for name, value in flag_values(self.spec.final_recipe).items():
            if name in TRAIN_OPTIONS and value not in (None, searched[name]):
                lines.append(f"# {TRAIN_OPTIONS[name].key} = {toml_value(value)}")
        if len(lines) > 1:
            yield "".join(f"{line}\n" for line in lines)
