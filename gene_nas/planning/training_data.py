"""The samples of a full training: loaded and split as its search or its stored record did, unless flags differ."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from gene_nas.errors import UserError
from gene_nas.planning import splitting
from gene_nas.planning.data import Loading, name_of_test
from gene_nas.planning.flags import STORED, Flags
from gene_nas.planning.inspection import input_needs
from gene_nas.planning.recipes import of_the_problem
from gene_nas.planning.subject import OF_THE_SEARCH, Subject
from gene_nas.planning.user_code import require_findable
from gene_nas.search.result import RunState
from gene_nas.spec import SearchSpec
from gene_nas.spec.data import Data
from gene_nas.storage.training_folder import TrainingRecord
from gene_nas.tasks.splits import Split
from gene_nas.tasks.task import Task
from search_spaces import InputNeeds


@dataclass(frozen=True)
class TrainingData:
    """The data of a full training.

    Attributes:
        spec: Its part of the training's spec.
        task: The samples to train and to test on.
        whole: All of them, before the split.
        new_groups_task: Those of a second training, which is tested on new groups.
        as_searched: The task as the search saw it. It is None if there was no search, or the data has changed.
        is_split_as_searched: Whether the search had these samples, and validated on none of those that now test.
        seen_by_search: Whether the search that chose the model had the test samples.
    """

    spec: Data
    task: Task
    whole: Task
    new_groups_task: Task | None
    as_searched: Task | None
    is_split_as_searched: bool
    seen_by_search: bool


def load_training_data(subject: Subject, flags: Flags, stored: TrainingRecord | None) -> TrainingData:
    """Load and split the data of a new training, or of one that goes on from the `stored` one."""
    search = subject.search
    holdout = given_or_stored(flags, stored, "holdout")
    inputs = _input_needs(subject, stored)
    columns, are_plain = _columns(subject, flags, stored)
    how = replace(_loading(subject, flags, stored, inputs), plain_labels=are_plain)
    test_rows = None if holdout else _test_rows(subject, flags)
    test = name_of_test(test_rows)
    whole = subject.data.load(replace(how, test=not holdout, test_rows=test_rows))
    as_searched = _as_searched(whole, subject.run) if subject.run and search else None

    whole = whole.with_columns(columns, are_plain)
    whole = whole.with_split(_rule(subject, flags, stored, whole))
    splitting.require_test_rows(test, whole)
    if holdout is None:
        holdout = _default_holdout(flags, whole, search)
    is_split_alike = as_searched is not None and as_searched.rule.parts_like(whole.rule)
    task = _split(whole, holdout, as_searched if is_split_alike else None, search)
    new_groups_task = None
    if task.test:
        new_groups_task = whole.on_new_groups(holdout or splitting.HOLDOUT, task)

    spec = Data(
        dataset=subject.data.name,
        data_dir=subject.data.stored_data_dir,
        target=how.target,
        columns=whole.column_kinds,
        plain_columns=are_plain,
        target_kind="classes" if task.has_classes else "numbers",
        inputs=inputs,
        holdout=holdout,
        test=test,
        **splitting.fields_of(whole.rule),
    )
    was_kept_unseen = is_split_alike and search is not None and bool(search.holdout)
    seen_by_search = search is not None and bool(holdout) and not was_kept_unseen
    has_same_columns = search is not None and search.columns == spec.columns
    return TrainingData(
        spec=spec,
        task=task,
        whole=whole,
        new_groups_task=new_groups_task,
        as_searched=as_searched,
        is_split_as_searched=is_split_alike and has_same_columns and not seen_by_search,
        seen_by_search=seen_by_search,
    )


def given_or_stored(flags: Flags, stored: TrainingRecord | None, name: str) -> Any:
    if stored is None:
        return flags.get(name)
    return flags.choose(name, stored.settings[name], STORED)


def _columns(subject: Subject, flags: Flags, stored: TrainingRecord | None) -> tuple[dict[str, str], bool]:
    """Return the kinds of the training or else of the search, with the given ones, and whether the rest are plain."""
    given = flags.get("columns", {})
    if not (stored or subject.search):
        return given, False
    before, origin = (stored.settings, STORED) if stored else (vars(subject.search), OF_THE_SEARCH)
    flags.choose("columns", before["columns"], origin)
    return before["columns"] | given, before["plain_columns"]


def _input_needs(subject: Subject, stored: TrainingRecord | None) -> InputNeeds:
    if stored:
        return stored.inputs
    if subject.search:
        return subject.search.inputs
    return input_needs(subject.space, subject.data.rough_shape)


def _loading(subject: Subject, flags: Flags, stored: TrainingRecord | None, inputs: InputNeeds) -> Loading:
    """Return how to load the data: as the search did, but at the resolution of the full network."""
    search = subject.search
    traits = subject.space.traits
    target = None
    resolution = None
    target_kind = splitting.target_kind(flags.get("metric"))
    if search:
        target = search.target
        resolution = of_the_problem(traits, asdict(search.recipe))["resolution"]
    if search and keeps_target(flags, search):
        target_kind = search.target_kind
    if stored:
        target = stored.settings["target"]
        resolution = stored.settings["resolution"]
    return Loading(
        target=flags.get("target", target if subject.data.has_columns else None),
        target_kind=target_kind,
        inputs=splitting.held_at(inputs, traits, flags.get("resolution", resolution)),
        image_reader=stored.image_reader if stored else Loading.image_reader,
    )


def keeps_target(flags: Flags, search: SearchSpec) -> bool:
    """Return whether the model is to predict the column that the search did."""
    return "target" not in flags or str(flags.get("target")).casefold() == str(search.target).casefold()


def _test_rows(subject: Subject, flags: Flags) -> Any:
    """Return a table's own test rows: those that are given, or else the run's."""
    search = subject.search
    if "test" in flags or search is None or search.test is None or not subject.data.has_columns:
        return flags.get("test")
    return require_findable(search.test, "test")


def _rule(subject: Subject, flags: Flags, stored: TrainingRecord | None, whole: Task) -> Split:
    """Return the split's rule. It is found out only if neither a training nor a search has settled it."""
    search = subject.search
    if stored:
        return splitting.given_rule(flags, splitting.rule_of(stored.settings), STORED)
    if search is None:
        return splitting.choose_rule(flags, subject.data, whole)
    rule = splitting.rule_of(vars(search)) if whole.has_columns else Split(join_copies=search.join_copies)
    return splitting.given_rule(flags, rule, OF_THE_SEARCH)


def _as_searched(whole: Task, run: RunState) -> Task | None:
    """Return the task as the search saw it, or None if the data has changed since."""
    task = splitting.searched_task(whole, run.settings)
    sets = [task.train] if run.settings.holdout is None else [task.train, task.validation]
    digest = "+".join(each.fingerprint() for each in sets if each)
    return task if digest == run.record.data_sha256 else None


def _default_holdout(flags: Flags, whole: Task, search: SearchSpec | None) -> float:
    if "test" in flags:
        return flags.choose("holdout", 0.0, "the test rows are given")
    if search and search.holdout is not None:
        return flags.choose("holdout", search.holdout, OF_THE_SEARCH)
    if whole.test or whole.validation:
        return flags.choose("holdout", 0.0, "the data has its own samples to test on")
    return flags.choose("holdout", splitting.HOLDOUT, "the data has no test set")


def _split(whole: Task, holdout: float, as_searched: Task | None, search: SearchSpec | None) -> Task:
    """Return the task to train and test on. Validation samples that no search has seen may serve as its test."""
    unseen = search.holdout if search else None
    if unseen is None and not holdout and whole.test is None and whole.validation is not None:
        whole.test = whole.validation
        whole.test_name = whole.validation_name
        whole.validation = None
    task = whole.split(holdout, fitted=as_searched)
    if holdout and task.test is None and holdout != unseen:
        copies = f", of which {task.copied:,} are copies" if task.copied else ""
        raise UserError(
            f"a share of {holdout} holds out none of the {len(whole.train):,} {whole.noun}s{copies}: raise `holdout`, "
            "or give 0"
        )
    if as_searched and unseen and holdout > unseen:  # the search saw the others
        task.test = whole.split(unseen, fitted=task).test
    return task
