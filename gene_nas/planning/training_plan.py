"""A full training that is ready to start or to resume."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gene_nas.planning.dry_run import PREAMBLE, commented, flag_values, spec_toml, toml_value
from gene_nas.planning.flags import GIVEN, Flags
from gene_nas.planning.inspection import PlanFacts
from gene_nas.planning.user_code import names_code
from gene_nas.search.members import MemberProgress, Watcher
from gene_nas.search.training_job import TrainingJob
from gene_nas.search.winner import TrainingResult, run_training
from gene_nas.spec.strategy import Limits


def _quietly(progress: MemberProgress, steps: Iterator[None]) -> None:
    for _ in steps:
        pass


@dataclass(frozen=True, kw_only=True)
class TrainingPlan(TrainingJob):
    """A full training with its data and its model loaded and checked, and nothing written yet.

    Attributes:
        spec: The frozen value that determines the model and its test.
        resources: Its device and its threads.
        out: Its folder.
        warnings: Sentences to read before spending the time.
    """

    subject: str  # the run folder, or else the candidate
    name: str  # for a reader, to whom a string of choices says little
    search_held_out_none: bool
    warnings: list[str]
    flags: Flags

    @property
    def out(self) -> Path:
        return self.folder.path

    @property
    def own_code(self) -> str | None:
        """The user's space or backbone, without which the saved model cannot be built again."""
        if self.spec.built_in_space is None:
            return self.spec.space
        backbone = self.space.params(self.spec.arch).get("backbone")
        return backbone if names_code(backbone) else None

    def run(self) -> TrainingResult:
        """Do the training, as `train_model` does."""
        return self.run_watched(_quietly)

    def run_watched(self, watch: Watcher) -> TrainingResult:
        """Do the training, with `watch` taking its steps."""
        return run_training(self, watch)

    def to_toml(self) -> str:
        """Return the spec as `--dry-run` prints it, with the origin of each value. `--config` reads it back."""
        spec = self.spec
        if stored := self.folder.work_so_far():
            self.folder.require_same(self.settings(), stored.settings)
        subject = commented(f"run-or-cell = {toml_value(self.subject)}", GIVEN)
        limits = Limits(**self.flags.fields(Limits))
        values = flag_values(spec, limits, spec.recipe, self.resources) | {"out": self.out}
        text = spec_toml(values, self.flags, PlanFacts(spec, self.task, self.space, spec.arch))
        return f"{PREAMBLE}\n{subject}\n# The candidate is {toml_value(spec.arch)}\n\n{text}"
