"""`trials.jsonl`: an append-only file with one trial a line."""

import json
import logging
import os
from pathlib import Path

import msgspec

from gene_nas.errors import UserError
from gene_nas.storage.files import writing
from gene_nas.storage.migrations import trial_1_to_2
from gene_nas.trial import Trial

_DEAR_SECONDS = 1  # a trial that took so long is worth waiting for the disk, in case the power fails
_EMPTY: tuple = None, (), [], {}

_logger = logging.getLogger(__name__)


class Journal:
    """The trials of a run, in the order in which they ended. A `terse` one leaves out the fields that are empty."""

    def __init__(self, path: Path, terse: bool = False) -> None:
        self.path, self._terse = path, terse

    def lines(self) -> list[Trial]:
        """Read the trials. A line that is damaged, or was cut off in the writing, costs that one job."""
        trials, damaged = [], []
        for number, line in enumerate(self._whole_lines().split(b"\n"), start=1):
            if line.strip():
                try:
                    trials.append(msgspec.convert(trial_1_to_2(json.loads(line)), Trial))
                except (ValueError, TypeError, AttributeError, msgspec.ValidationError) as error:
                    damaged.append(f"{self.path}, line {number}, is not a trial ({error})")
        if len(damaged) > 1 and not trials:
            raise UserError(f"{damaged[0]}, and nor is any other line")
        if damaged:
            _logger.warning("%s. Damaged lines: %d. A resume does their work again.", damaged[0], len(damaged))
        return trials

    def drop_torn_line(self) -> None:
        with writing(self.path), self.path.open("ab") as file:
            if file.tell() > (whole := len(self._whole_lines())):
                file.truncate(whole)

    def append(self, trial: Trial) -> None:
        fields = {name: value for name, value in trial.to_dict().items() if not self._terse or value not in _EMPTY}
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(fields, allow_nan=False) + "\n")
            if trial.seconds >= _DEAR_SECONDS:
                file.flush()
                os.fsync(file.fileno())

    def _whole_lines(self) -> bytes:
        content = self.path.read_bytes() if self.path.exists() else b""
        return content[: content.rfind(b"\n") + 1]
