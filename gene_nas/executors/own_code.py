"""The user's own code, and how it reaches the workers."""

import os
import site
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gene_nas.executors.protocol import MakeRunner, Runner


@dataclass(frozen=True)
class RunnerSetup:
    """A `MakeRunner` for another process, which first repeats there the `calls` that set up the user's program.

    The user's objects in `own_code` come along so that one which cannot travel fails at the start, and not in a job.
    """

    make_runner: MakeRunner
    calls: Sequence[Callable[[], None]]
    own_code: Sequence[object]

    def __call__(self) -> Runner:
        for call in self.calls:
            call()
        return self.make_runner()


class Surroundings(NamedTuple):
    """What a worker on this machine takes over from the search: its imports, and the home of its cached weights."""

    folders: list[str]
    home: str

    @classmethod
    def here(cls) -> "Surroundings":
        return cls([str(folder) for folder in _own_folders()], str(Path.home()))

    def adopt(self) -> None:
        sys.path[:0] = self.folders
        os.environ["HOME"] = self.home
        os.environ["USERPROFILE"] = self.home


def own_sources() -> list[str]:
    """Return the imported modules and packages that lie outside the Python installation. `__main__` goes by value."""
    folders, sources = _own_folders(), []
    for name, module in list(sys.modules.items()):
        if "." not in name and name not in ("__main__", "__mp_main__") and (spec := getattr(module, "__spec__", None)):
            is_source = spec.origin and spec.origin.endswith(".py")
            places = spec.submodule_search_locations or ([spec.origin] if is_source else [])
            sources += [place for place in places if Path(place).resolve().parent in folders]
    return sources


def is_installed(path: Path) -> bool:
    homes = [Path(os.__file__).parent, *map(Path, [*site.getsitepackages(), site.getusersitepackages()])]
    return any(path.resolve().is_relative_to(home.resolve()) for home in homes)


def _own_folders() -> list[Path]:
    folders = dict.fromkeys(Path(entry).resolve() for entry in sys.path)
    return [folder for folder in folders if folder.is_dir() and not is_installed(folder)]
