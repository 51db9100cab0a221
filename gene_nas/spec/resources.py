"""The resources of a search or a training: its workers, its device and its time."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from gene_nas.errors import require_positive, require_range
from gene_nas.spec.flags import Flag, Part, between

MOST_WORKERS_PER_GPU = 64


def _require_minutes(name: str, minutes: float) -> None:
    require_positive(name, minutes)
    require_range(name, minutes, 0, 1_000_000)


@dataclass(frozen=True, kw_only=True)
class Resources(Part):
    """Where the work runs, and for how long. Only a time budget changes a result, so a resume may change them."""

    heading: ClassVar = "Resources"

    time_budget: Annotated[
        float | None,
        Flag(
            "Fit the search into this time, and start nothing after it.",
            metavar="MINUTES",
            check=require_positive,
            for_train=False,
        ),
    ] = None
    timeout: Annotated[
        float | None,
        Flag(
            "Give up on a candidate whose stage takes longer.",
            metavar="MINUTES",
            check=_require_minutes,
            for_train=False,
        ),
    ] = None
    workers: Annotated[
        int | None,
        Flag(
            "So many workers on Ray. 1 runs in this process.",
            "a child process for each core, or what the GPUs hold",
            check=between(1),
            for_train=False,
        ),
    ] = None
    device: Annotated[
        str,
        Flag("auto takes CUDA GPUs if any.", "auto", "auto|cpu|cuda|cuda:N|mps", spell=str.lower),
    ] = "auto"
    threads: Annotated[
        int,
        Flag(
            "CPU threads of a worker. Another count rounds differently.",
            "1; in train, all cores",
            check=between(1, 1024),
        ),
    ] = 1
    workers_per_gpu: Annotated[
        int | None,
        Flag(
            "How many workers share a GPU.",
            "as many as fit",
            check=between(1, MOST_WORKERS_PER_GPU),
            for_train=False,
        ),
    ] = None
    ray_address: Annotated[str | None, Flag("Join this Ray cluster.", metavar="HOST:PORT", for_train=False)] = None
