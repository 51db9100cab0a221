"""What a full training is of: a run's winner or one candidate, with its space and its data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gene_nas.errors import UserError
from gene_nas.planning.backbones import with_backbones
from gene_nas.planning.data import DataSource, find_data
from gene_nas.planning.flags import Flags
from gene_nas.planning.spaces import SpaceSource, find_space
from gene_nas.planning.user_code import require_findable
from gene_nas.search.cell_list import listed_candidates
from gene_nas.search.result import RunState, SearchResult
from gene_nas.spec import SearchSpec
from gene_nas.spec.data import DATASETS, dataset_name
from gene_nas.spec.presets import PAPER_SPACE
from gene_nas.spec.strategy import Limits
from gene_nas.storage.run_folder import RunFolder
from gene_nas.storage.training_folder import TrainingFolder
from search_spaces import Space

OF_THE_SEARCH = "from the search"


@dataclass(frozen=True)
class Subject:
    """What is to be trained, and on what.

    Attributes:
        run: The search that chose the candidate, if one did.
        is_confirmed: Whether the user named the space again, and so vouches for its code.
        limits: Those of the flags, by the names under which the run measured them.
    """

    candidate: Any
    run: RunState | None
    space: SpaceSource
    data: DataSource
    is_confirmed: bool
    limits: dict[str, float] = field(default_factory=dict)

    @property
    def search(self) -> SearchSpec | None:
        """The run's spec, unless the model is to be trained on another data set."""
        if self.run is None:
            return None
        spec = self.run.settings
        may_have_moved = spec.has_own_data and self.data.name not in DATASETS
        return spec if may_have_moved or self.data.name == spec.dataset else None


def find_subject(run_or_cell: Any, flags: Flags) -> Subject:
    is_confirmed = "space" in flags
    if isinstance(run_or_cell, SearchResult):
        for name in ("space", "dataset"):
            if name not in flags and getattr(run_or_cell, name) is not None:
                flags.give(name, getattr(run_or_cell, name))
        if "test" not in flags and not flags.get("holdout") and run_or_cell.test is not None:
            flags.give("test", run_or_cell.test)
        run_or_cell = run_or_cell.path
    run = _read_run(run_or_cell, flags)
    limits = Limits(**flags.fields(Limits)).all_limits
    if run:
        limits = _by_stored_names(limits, run)
        best = run.best_within(limits)
        return Subject(best.arch, run, *_sources_of_run(run.settings, flags), is_confirmed, limits)
    if limits:
        raise UserError(
            f"a limit on {min(limits)} cannot apply, since it chooses within a run, and this is one candidate"
        )
    space = find_space(flags.get("space", PAPER_SPACE))
    if space.traits.count is not None:
        require_arch(run_or_cell, space.traits)  # a mistake shows before the data is loaded
    data = find_data(flags.get("dataset", "digits"), flags.get("data_dir"))
    return Subject(run_or_cell, None, with_backbones(flags, space, data), data, is_confirmed)


def _by_stored_names(limits: dict[str, float], run: RunState) -> dict[str, float]:
    """Return the limits, with each `file.py:name` replaced by the name under which the run measured it."""
    names = {score.source: name for name, score in run.strategy.own.items()}
    return {names.get(name, name): most for name, most in limits.items()}


def _read_run(run_or_cell: Any, flags: Flags) -> RunState | None:
    """Return the run that the argument names, or None if it names a candidate."""
    if not isinstance(run_or_cell, str | Path):
        return None
    if str(run_or_cell).startswith("{"):  # choices, which may be too long for a file's name
        return None
    path = Path(run_or_cell).expanduser()
    if not RunFolder(path).is_started:
        if "space" in flags or str(run_or_cell).isdigit() or not path.is_dir():
            return None
        if TrainingFolder(path).is_started:
            raise UserError(f"{path} is a training, not a search: to resume it, give its search, and it as `out`")
    run = RunState.read(path)
    if not run.ranking():
        raise UserError(f"the run {path} has selected nothing yet: resuming the search goes on, or says why")
    return run


def _sources_of_run(search: SearchSpec, flags: Flags) -> tuple[SpaceSource, DataSource]:
    """Return the run's space and data, or those that the flags put in their place."""
    flags.note(search, OF_THE_SEARCH)
    space = flags.get("space") if "space" in flags else require_findable(search.space, "space")
    dataset = flags.get("dataset") if "dataset" in flags else require_findable(search.dataset, "dataset")
    is_same_name = isinstance(dataset, str) and dataset_name(dataset) == search.dataset
    data_dir = flags.get("data_dir", search.data_dir if is_same_name else None)
    source = find_space(space)
    data = find_data(dataset, data_dir)
    return with_backbones(flags, source, data, search.backbones), data


def require_arch(cell: Any, space: Space, is_winner: bool = False) -> str:
    try:
        return space.canonical(listed_candidates([cell], space)[0])
    except ValueError as error:
        cause = error.__cause__ or error
        if is_winner:
            raise UserError(f"the run's winner {cell} is not in this `space`: {cause}") from error
        raise UserError(f"{cell} is neither a run folder nor in the space: {cause}") from error
