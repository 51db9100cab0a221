"""Checking many candidates against limits on size with few measurements, where the space knows which are larger."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gene_nas.trial import Trial
from search_spaces import Rung, Space


def check_by_bisection(
    space: Space, candidates: Sequence[Trial], check: Callable[[list[Trial]], list[Trial]]
) -> list[Trial]:
    """Return the candidates, with the status `over_limit` for those that are too large.

    `check` measures some, and gives them their status. All that are larger than one which is over a limit are over it
    too, and all that are smaller than one within the limits are within them. Neither kind is measured.
    """
    rungs = {trial.arch: space.rung(trial.arch) for trial in candidates}
    settled = check([trial for trial in candidates if rungs[trial.arch] is None])
    unknown = {trial.arch: trial for trial in candidates if rungs[trial.arch]}
    is_first_round = True
    while unknown:
        ladders: dict[str, dict[str, Rung]] = {}
        for arch in unknown:
            rung = rungs[arch]
            assert rung
            ladders.setdefault(rung.ladder, {})[arch] = rung
        # A ladder's lowest rung is the quickest to measure, and under a tight limit it settles all the others.
        pick = _lowest if is_first_round else _middle
        is_first_round = False
        for trial in check([unknown.pop(pick(ladder)) for ladder in ladders.values()]):
            settled.append(trial)
            measured = rungs[trial.arch]
            assert measured
            for arch, rung in ladders[measured.ladder].items():
                if arch in unknown and _follows(rung, measured, trial.status):
                    settled.append(replace(unknown.pop(arch), status=trial.status))
    return settled


def _follows(rung: Rung, measured: Rung, status: str) -> bool:
    """Return whether a candidate must have the status that a measured one has."""
    if status == "over_limit":
        return measured.is_at_most(rung)
    return status == "ok" and rung.is_at_most(measured)


def _lowest(ladder: dict[str, Rung]) -> str:
    return min(ladder, key=lambda arch: ladder[arch].sizes)


def _middle(ladder: dict[str, Rung]) -> str:
    """Return the candidate whose measurement settles the most others, whichever way it comes out."""

    def settles(arch: str) -> int:
        below = sum(other.is_at_most(ladder[arch]) for other in ladder.values())
        above = sum(ladder[arch].is_at_most(other) for other in ladder.values())
        return min(below, above)

    return max(ladder, key=settles)
