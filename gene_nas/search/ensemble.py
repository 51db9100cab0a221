"""Choosing the networks that a trained model averages."""

from collections.abc import Sequence
from dataclasses import replace

from gene_nas.search.ensemble_limits import obstacle
from gene_nas.search.held_out import Validation
from gene_nas.search.training_job import TrainingJob
from gene_nas.storage.model_file import Member
from gene_nas.storage.training_folder import Ensemble

_SEEDS = 2**32
_SHARES_OF_TREES = 0.25, 0.5, 0.75


def choose_ensemble(job: TrainingJob, validation: Validation) -> Ensemble:
    """Return the longest run of the best finalists whose plain average is within the limits, and beats the winner.

    Validation sets are small. Fitted weights, or a free choice among all subsets, would fit their noise. Only
    boosted trees, which err otherwise than networks do, get one of a few shares.
    """
    keeps_inputs = _must_keep_inputs(job)
    final = job.final(keeps_inputs)
    members = _best_finalists(job)
    reason = None
    if job.spec.ensemble > len(members):
        reason = "no other finalist can be averaged"
    while len(members) > 1:
        objection = obstacle(final, members) or _lack_of_gain(members, validation)
        if objection is None:
            break
        reason = objection
        members.pop()
    if job.spec.trees and (with_trees := _with_trees(final, members, validation)):
        members = with_trees
        reason = None
    return Ensemble(members=members, why_no_more=reason, keeps_inputs=keeps_inputs)


def _with_trees(job: TrainingJob, finalists: Sequence[Member], validation: Validation) -> list[Member] | None:
    """Return the best finalists with boosted trees, if those lower the validation loss and the limits leave room."""
    alone = validation.evaluation(finalists)
    forest = validation.forest()
    if alone is None or forest is None:
        return None
    networks = list(finalists[: job.spec.ensemble - 1])
    while networks and obstacle(job, [*networks, forest]):
        networks.pop()
    if not networks:
        return None
    best = None
    lowest = alone.loss
    for share in _SHARES_OF_TREES:
        members = [*networks, replace(forest, weight=len(networks) * share / (1 - share))]
        together = validation.evaluation(members)
        if together and together.loss < lowest:
            best = members
            lowest = together.loss
    return best


def _must_keep_inputs(job: TrainingJob) -> bool:
    """A preparation of more rows may give more inputs, which a limit or the user's model may not bear."""
    recipe = job.spec.recipe
    if job.refit_task is None or job.refit_task.shape(recipe) == job.task.shape(recipe):
        return False
    return obstacle(job.on(job.refit_task), [job.winner]) is not None


def _best_finalists(job: TrainingJob) -> list[Member]:
    """Each gets a seed of its own, since networks that share their batches err more alike."""
    others = [trial.arch for trial in job.finalists.trials[1:]]
    members = [Member(arch=arch, seed=(job.spec.seed + place) % _SEEDS) for place, arch in enumerate(others, start=1)]
    return [job.winner, *members]


def _lack_of_gain(members: Sequence[Member], validation: Validation) -> str | None:
    together = validation.evaluation(members)
    alone = validation.evaluation(members[:1])
    if together is None or alone is None:
        return "there are no validation outputs by which to judge an average"
    if together.loss < alone.loss:
        return None
    return f"an average of {len(members)} has no lower validation loss than the winner"
