"""The benchmark's folder: the protocol, and one compressed table of curves for each task."""

import gzip
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from gene_nas.errors import UserError
from gene_nas.evaluation.small_data.curves import OF_RULE, Search
from gene_nas.storage.files import write_whole, writing
from gene_nas.storage.folder import Folder

MEASUREMENTS = [
    *("train_loss", *OF_RULE["alone"], *OF_RULE["share"]),
    *("held_out_loss", "few_loss", "test_loss", "test_error"),
]
_TRAINING = ["size", "optimizer", "split", "held", "candidate"]
COLUMNS = [*_TRAINING, "step", *MEASUREMENTS]


@dataclass(frozen=True)
class Protocol:
    """What the stored curves depend on. `data` has a digest of each task's samples."""

    candidates: list[str]
    learning_rates: dict[str, float]
    data: dict[str, str]


class SmallDataFolder(Folder[Protocol]):
    """A folder with `curves/TASK.csv.gz`: a row for each reading. A search is stored whole or not at all."""

    noun, activity = "a small-data benchmark", "benchmark"
    record_name, record_type = "small-data.json", Protocol

    def read_curves(self) -> pd.DataFrame:
        """Return the readings of all tasks. Raises `UserError` if a file is damaged."""
        paths = sorted((self.path / "curves").glob("*.csv.gz"))
        tables = [_read_table(path).assign(task=path.name.removesuffix(".csv.gz")) for path in paths]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=[*COLUMNS, "task"])

    def searches(self) -> dict[Search, bool]:
        """Return the searches that are stored, each with whether the rule `share` has watched it."""
        readings = self.read_curves().groupby(list(Search._fields))["u_share"].count()
        return {Search(*key): count > 0 for key, count in readings.items()}

    def add(self, search: Search, rows: list[dict[str, float]]) -> None:
        """Store the readings of one search, to four significant digits, in place of those of the same trainings."""
        path = self.path / "curves" / f"{search.task}.csv.gz"
        table = pd.DataFrame([search._asdict() | row for row in rows]).reindex(columns=COLUMNS)
        if path.exists():
            stored = _read_table(path)
            is_replaced = stored.set_index(_TRAINING).index.isin(table.set_index(_TRAINING).index)
            table = pd.concat([stored[~is_replaced], table])
        with writing(path.parent):
            path.parent.mkdir(exist_ok=True)
        write_whole(path, gzip.compress(table.to_csv(index=False, float_format="%.4g").encode(), mtime=0))


def _read_table(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, dtype=dict.fromkeys(MEASUREMENTS, float))
        return table.assign(**{name: math.nan for name in OF_RULE["share"] if name not in table})[COLUMNS]
    except (OSError, EOFError, KeyError, ValueError, zlib.error) as error:
        raise UserError(f"{path} is not a table of curves ({error}): delete it, and it is measured again") from error
