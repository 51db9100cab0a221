"""A folder of results that locks, resumes and refuses other settings. Each kind of folder builds on this one."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from gene_nas.errors import UserError
from gene_nas.storage.files import LOCK, PARTIAL, hold, write_whole

Record = TypeVar("Record")
Migration = Callable[[dict[str, Any]], dict[str, Any]]


def encode(record: Any, version: int, indent: int | None = 2) -> str:
    """Return a record as JSON, with its format version."""
    fields = record if isinstance(record, dict) else asdict(record)
    return json.dumps({"format_version": version} | fields, indent=indent, default=msgspec.to_builtins)


def decode(
    text: str | bytes, kind: type[Record], migrations: Mapping[int, Migration], place: object, noun: str
) -> Record:
    """Read and validate a record of any released version. `migrations[v]` turns version v into v + 1."""
    newest = len(migrations) + 1
    try:
        fields = json.loads(text)
        version = fields.pop("format_version")
        if version in range(1, newest + 1):
            for step in range(version, newest):
                fields = migrations[step](fields)
            return msgspec.convert(fields, kind, strict=False)
    except (ValueError, TypeError, KeyError, AttributeError, msgspec.ValidationError) as error:
        raise UserError(f"{place} does not describe {noun}: {error!r}") from error
    raise UserError(f"{place} has format version {version}, and this gene-nas reads up to {newest}: upgrade it")


class Folder(Generic[Record]):
    """A folder with one JSON record, which says what the work in it is.

    Attributes:
        noun: What such a folder is, with its article, for messages.
        activity: What holds its lock, for messages.
        record_name: The record's file.
        record_type: The dataclass that the record is validated as.
        migrations: For each older format version, what turns its record into the next version's.
    """

    noun: ClassVar[str]
    activity: ClassVar[str]
    record_name: ClassVar[str]
    record_type: type[Record]
    migrations: ClassVar[Mapping[int, Migration]] = {}

    def __init__(self, path: Path) -> None:
        self.path, self._record_path = path, path / self.record_name

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    @property
    def is_started(self) -> bool:
        return self._record_path.is_file()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder or take over the work in it, for this process alone. Someone else's is refused."""
        if self.is_started:
            self.read_record()
        elif self.path.exists() and (not self.path.is_dir() or any(map(self.is_foreign, self.path.iterdir()))):
            raise UserError(f"{self.path} exists and is not {self.noun}: give `out` a new or empty folder")
        with hold(self.path, self.activity):
            yield

    def is_foreign(self, entry: Path) -> bool:
        """Return whether this entry of a folder with no record is something that the work must not touch."""
        return entry.name not in (LOCK, PARTIAL, ".DS_Store")

    def read_record(self) -> Record:
        if not self.is_started:
            raise UserError(f"{self.path} is not {self.noun} folder: it has no {self.record_name}")
        return decode(self._record_path.read_bytes(), self.record_type, self.migrations, self._record_path, self.noun)

    def write_record(self, record: Record) -> None:
        write_whole(self._record_path, f"{encode(record, self.version)}\n".encode())

    def require_same(self, new: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
        """Refuse to go on with other settings, and name each that differs."""
        changes = [
            f"{name} was {stored.get(name)} and is now {new[name]}" for name in new if new[name] != stored.get(name)
        ]
        if changes:
            raise UserError(
                f"{self.path} was started with other settings: {', '.join(changes)}. Repeat those, or give a new `out`"
            )
