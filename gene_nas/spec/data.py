"""The data of a search or a training: where it comes from, how it is read, and how it is split."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

from gene_nas.errors import UserError, require_share
from gene_nas.spec.flags import Flag, Need, Part
from search_spaces import InputNeeds

DATASETS = ("digits", "cifar10", "cifar100")
NO_COLUMN = "none"
COLUMN_KINDS = ("number", "category", "date", "text", "ignore")

_HAS_COLUMNS = Need(
    lambda facts: facts.task.has_columns, "the data is no table and has no columns. In Python, a Task takes groups"
)
_SPLITS_BY_TIME = Need(lambda facts: facts.spec.time != NO_COLUMN, "the split is not by `time`")
_MIXES_GROUPS = Need(lambda facts: facts.spec.group == NO_COLUMN, "the split is by `group` already")


def dataset_name(text: str) -> str:
    """Return the one spelling of a built-in data set's name: `CIFAR-10` is `cifar10`."""
    return text.lower().replace("cifar-", "cifar")


def _column_flag(help: str, *needs: Need) -> Flag:
    """Return a flag that names a column, which is otherwise found out."""
    return Flag(
        help,
        "found out",
        f"COLUMN|{NO_COLUMN}",
        check=_require_name,
        spell=lambda text: NO_COLUMN if text.lower() == NO_COLUMN else text,
        needs=(_HAS_COLUMNS, *needs),
    )


def _require_name(flag: str, value: object) -> None:
    if not (isinstance(value, str) and value):
        raise UserError(f"`{flag}` takes the name of a column, or {NO_COLUMN}")


def _column_entry(text: str) -> tuple[str, str]:
    name, _, kind = (part.strip() for part in text.rpartition("="))
    if not name:
        raise UserError(f"`column` takes a column's name and its kind, as in zip=category, not {text!r}")
    return name, kind


def _require_kinds(flag: str, kinds: Mapping[str, str]) -> None:
    for name, kind in kinds.items():
        if kind not in COLUMN_KINDS:
            raise UserError(f"unknown kind {kind!r} for the `column` {name!r}: choose from {', '.join(COLUMN_KINDS)}")


@dataclass(frozen=True, kw_only=True)
class Data(Part):
    """The samples. `dataset` is a built-in set's name, or says where the user's own came from.

    Attributes:
        target_kind: Whether the targets were taken as classes or as numbers.
        plain_columns: Whether each column that `columns` does not name gives one number, with no calendar, target
            statistics or words. Only a stored run or training asks for that.
        inputs: How the models of a space of choices asked for raw arrays and photos to be read.
        holdout: The share that is kept for the final test. None is a search that made no split at all, and took the
            training samples as they came.
        validation: The share of the rest that is split off to validate on.
    """

    heading: ClassVar = "Data"

    dataset: Annotated[
        str,
        Flag(
            "The data: a folder with a folder for each class, a table, an .npz, or a Task.",
            "digits",
            "|".join([*DATASETS, "PATH", "FILE.py:NAME"]),
        ),
    ]
    target: Annotated[str | None, Flag("The column of a table that is to be predicted.", metavar="COLUMN")] = None
    columns: Annotated[
        dict[str, str],
        Flag(
            "Take a table's column as number, category, date or text, or ignore it. Can be repeated.",
            "found out",
            "NAME=KIND",
            check=_require_kinds,
            spell=str.lower,
            needs=(_HAS_COLUMNS,),
            entry=_column_entry,
        ),
    ] = field(default_factory=dict)
    plain_columns: bool = False
    data_dir: Annotated[
        str | None,
        Flag("Where CIFAR's Python or binary files are. Else they are downloaded.", metavar="DIR"),
    ] = None
    target_kind: Literal["classes", "numbers"] | None = None
    inputs: InputNeeds = field(default_factory=InputNeeds)
    holdout: Annotated[
        float | None,
        Flag("Keep this share unseen, for train to test on.", "0.2 with no test set", "SHARE", check=require_share),
    ] = None
    validation: Annotated[
        float,
        Flag(
            "Compare candidates on this share of the rest.",
            "0.2",
            "SHARE",
            check=require_share,
            name="validation_share",
            for_train=False,
        ),
    ] = 0.0
    test: Annotated[str | None, Flag("A table of test rows, in place of --holdout.", metavar="FILE")] = None
    group: Annotated[str, _column_flag("Keep the rows with one value of this column on one side.")] = NO_COLUMN
    time: Annotated[str, _column_flag("Test on the latest rows by this column, and validate on earlier ones.")] = (
        NO_COLUMN
    )
    time_as_input: Annotated[
        bool,
        Flag(
            "Let the model read the trend of --time, and not only its calendar.",
            "found out",
            needs=(_SPLITS_BY_TIME,),
            for_train=False,
        ),
    ] = False
    new_groups: Annotated[str, _column_flag("Give a second figure, for new values of this column.", _MIXES_GROUPS)] = (
        NO_COLUMN
    )
    join_copies: Annotated[
        bool, Flag("Keep the copies of a sample on one side, and out of the data's own test set.", "on, but for CIFAR")
    ] = False

    @property
    def has_own_data(self) -> bool:
        """Whether the data is the user's. That may move, since it is known by its content and not by `dataset`."""
        return self.dataset not in DATASETS
