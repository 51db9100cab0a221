"""`trials.jsonl`: append-only, a trial a line. A candidate's last line is its state."""

import json
import os
from pathlib import Path

from gene_nas.errors import UserError
from gene_nas.storage.files import writing
from gene_nas.trial import Trial

_DEAR_SECONDS = 1  # a trial that took so long is worth waiting for the disk, in case the power fails


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> dict[int, Trial]:
        """Each candidate's state, by index."""
        return {trial.index: trial for trial in self.lines()}

    def lines(self) -> list[Trial]:
        """A last line without its newline was cut off in the writing, and does not count."""
        trials = []
        for number, line in enumerate(self._whole_lines().splitlines(), start=1):
            if line.strip():
                try:
                    trials.append(Trial.from_dict(json.loads(line)))
                except (ValueError, TypeError, AttributeError) as error:
                    raise UserError(f"{self.path}, line {number}, is not a trial: {error}") from error
        return trials

    def drop_torn_line(self) -> None:
        with writing(self.path), self.path.open("ab") as file:
            if file.tell() > (whole := len(self._whole_lines())):
                file.truncate(whole)

    def append(self, trial: Trial) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(trial.to_dict(), allow_nan=False) + "\n")
            if trial.seconds >= _DEAR_SECONDS:
                file.flush()
                os.fsync(file.fileno())

    def _whole_lines(self) -> bytes:
        content = self.path.read_bytes() if self.path.exists() else b""
        return content[: content.rfind(b"\n") + 1]
