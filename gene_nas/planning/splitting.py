"""Loading a search's data and splitting it: for a new search by its flags, and for a stored one by its spec."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, Literal

from gene_nas.errors import UserError
from gene_nas.metrics.quality import QUALITY_METRICS
from gene_nas.planning.data import DataSource, Loading
from gene_nas.planning.flags import Flags
from gene_nas.planning.own_metrics import OwnMetrics
from gene_nas.scores import INSTEAD_OF_VALIDATION, SCORES, VALIDATED
from gene_nas.spec import SearchSpec
from gene_nas.spec.data import NO_COLUMN
from gene_nas.tasks.splits import MOST_VALIDATION_SAMPLES, Split, validation_share
from gene_nas.tasks.task import Task
from search_spaces import InputNeeds, Space

HOLDOUT = 0.2

_COLUMNS = ("group", "time", "new_groups")
_FOUND = {
    "group": "the target is constant within its values",
    "time": "boosted trees do worse on later rows than in a random split",
    "new_groups": "boosted trees do worse on its new values than a random split shows",
}


def target_kind(metric: str | None) -> Literal["classes", "numbers"] | None:
    """Return the kind of target that a quality metric judges."""
    if metric is None:
        return None
    return "classes" if QUALITY_METRICS[metric].for_classes else "numbers"


def held_at(of_models: InputNeeds, space: Space, resolution: int | None) -> InputNeeds:
    """Return the needs of the space or else of its models, with photos held at this resolution."""
    needs = space.input_needs or of_models
    if resolution is None:
        return needs
    if space.scalable:  # a proxy network's resolution is too small for the full one
        resolution = max(resolution, needs.longest_side or 0)
    return replace(needs, longest_side=resolution)


def rule_of(fields: Mapping[str, Any]) -> Split:
    """Return the split's rule from the fields of a spec."""
    columns = {name: fields[name] for name in _COLUMNS if fields[name] != NO_COLUMN}
    return Split(join_copies=fields["join_copies"], time_as_input=fields["time_as_input"], **columns)


def fields_of(rule: Split) -> dict[str, Any]:
    """Return the split's rule as the fields of a spec."""
    return {name: NO_COLUMN if value is None else value for name, value in asdict(rule).items()}


def given_rule(flags: Flags, default: Split, origin: str) -> Split:
    """Return a rule with the flags. A `group` that is given ends the default's second figure."""
    fields = fields_of(default)
    if flags.get("group", NO_COLUMN) != NO_COLUMN:
        fields["new_groups"] = NO_COLUMN
    return rule_of({name: flags.choose(name, value, origin) for name, value in fields.items()})


def choose_rule(flags: Flags, data: DataSource, whole: Task) -> Split:
    """Return the rule of a new split. What the flags leave open is found out from the data."""
    given = given_rule(flags, Split(join_copies=not data.is_benchmark), "nothing in the data calls for it")
    flags.choose("join_copies", not data.is_benchmark, "only a benchmark keeps its published sets")
    findable = ["time_as_input"] if given.new_groups else asdict(given)  # which asks for no column but those given
    found = whole.find_split(given, left_open=[name for name in findable if name not in flags])
    flags.choose("time_as_input", found.time_as_input, "by how boosted trees do on later rows, with and without it")
    for name in _COLUMNS:
        if column := getattr(found, name):
            flags.choose(name, column, _FOUND[name])
    return found


def require_one_test(flags: Flags) -> None:
    if "test" in flags and flags.get("holdout"):
        raise UserError("`test` gives the test rows, and so replaces `holdout`: leave one of them out")


def require_test_rows(test: str | None, whole: Task) -> None:
    """Refuse a table of test rows of which the split's rule has left none."""
    if not test or whole.test:
        return
    reasons = "is a copy of a training row"
    remedies = "give other rows"
    if whole.rule.group:
        reasons += f", or has no new value of {whole.rule.group!r}"
        remedies += ", set `group` to none to test on known groups"
    if whole.rule.time:
        reasons += f", or is no later by {whole.rule.time!r} than the training rows"
        remedies += ", set `time` to none to test on rows of any time"
    raise UserError(f"every row of `test` {reasons}: {remedies}, or leave it out")


def choose_holdout(flags: Flags, data: DataSource, whole: Task) -> float:
    """Return the share that a new search keeps unseen."""
    if whole.test or data.is_benchmark:
        return flags.choose("holdout", 0.0, "the data has its own test set")
    return flags.choose("holdout", HOLDOUT, "the data has no test set")


def choose_validation(flags: Flags, own: OwnMetrics, whole: Task, is_wanted: bool) -> float:
    """Return the share that a new search validates on. `is_wanted` says whether it does so unasked."""
    if whole.validation:
        if flags.get("validation_share"):
            raise UserError("`validation_share` cannot apply, since the data has its own validation set")
        return flags.choose("validation_share", 0.0, "the data has its own validation set")
    share = validation_share(len(whole.train))
    if flags.get("folds", 1) > 1:
        return flags.choose("validation_share", 1 / flags.get("folds"), "one of the folds")
    score = (SCORES | own.scores).get(flags.get("score"))
    limits_validation = any(name in VALIDATED for name in flags.get("limits", ()))
    if "metric" in flags or limits_validation or (score and score.needs_validation):
        return flags.choose("validation_share", share, "the score, the metric or a limit reads validation samples")
    if not is_wanted:
        return flags.choose("validation_share", 0.0, "the preset does without validation samples here")
    if flags.get("score") in INSTEAD_OF_VALIDATION or (score and not score.needs_training):
        return flags.choose("validation_share", 0.0, "the score does without validation samples")
    return flags.choose("validation_share", share, f"a fifth, and at most {MOST_VALIDATION_SAMPLES:,} samples")


def require_given_shares(flags: Flags, whole: Task, task: Task) -> None:
    """Refuse a share that was given and sets no sample aside. Only a default may come to nothing, on tiny data."""
    for name, samples in (("holdout", task.test), ("validation_share", task.validation)):
        if flags.get(name) and flags.departs(name) and samples is None:
            raise UserError(
                f"a share of {flags.get(name)} holds out none of the {len(whole.train):,} {whole.noun}s: "
                f"raise `{name}`, or give 0"
            )


def searched_loading(spec: SearchSpec, space: Space) -> Loading:
    """Return how a stored search loaded its data."""
    return Loading(
        target=spec.target,
        target_kind=spec.target_kind,
        inputs=held_at(spec.inputs, space, spec.recipe.resolution),
        validation=spec.holdout is not None,
        test=False,
        plain_labels=spec.plain_columns,
    )


def searched_task(whole: Task, spec: SearchSpec) -> Task:
    """Return the task as a stored search saw it."""
    if spec.holdout is None:
        return whole
    return searched_whole(whole, spec).split(spec.holdout, spec.validation)


def searched_whole(whole: Task, spec: SearchSpec) -> Task:
    """Return the task as a stored search had it before its split."""
    return whole.with_columns(spec.columns, spec.plain_columns).with_split(rule_of(vars(spec)))
