"""Optuna's tree-structured Parzen estimator (Bergstra et al., 2011) as a sampler."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from gene_nas.errors import MissingExtraError, UserError
from gene_nas.search.samplers import Sampler, SearchState
from search_spaces import ChoiceSpace, Space
from search_spaces.choices import Categories, Distribution

_REPEATS = 5  # of known candidates in a row, after which one is drawn at random


class TpeSampler(Sampler):
    """Proposes choices that are like those of the best candidates so far. The first generation is random.

    TPE reads only the order of the results. So Optuna is told each candidate's place in the whole search, where those
    that were stopped early, broke a limit or failed come last.
    """

    def __init__(self, space: Space, generations: int) -> None:
        if not isinstance(space, ChoiceSpace):
            raise UserError(
                "the sampler tpe needs a space of choices: a function that calls trial.suggest_int and so on"
            )
        if find_spec("optuna") is None:
            raise MissingExtraError.of("optuna", "the sampler tpe")
        self.generations = generations
        self._distributions: dict[str, dict[str, Any]] = {}

    def propose(self, search: SearchState) -> Iterator[str]:
        import optuna

        assert isinstance(search.space, ChoiceSpace)
        seed, repeats = int(search.random.randint(2**31)), 0
        with _quiet():
            study = optuna.create_study(
                sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=2, constant_liar=True)
            )
            for place, past in enumerate(search.trials):
                known = self._distributions[past.arch]
                params = {name: past.params[name] for name in known}
                study.add_trial(optuna.trial.create_trial(params=params, distributions=known, value=place))
        while True:
            with _quiet():
                trial = (
                    study.ask()
                    if search.trials and repeats < _REPEATS
                    else optuna.create_study(
                        sampler=optuna.samplers.RandomSampler(int(search.random.randint(2**31)))
                    ).ask()
                )
                arch = search.space.draw(lambda name, distribution: suggest(trial, name, distribution))  # noqa: B023
            repeats = repeats + 1 if arch in search.seen else 0
            self._distributions.setdefault(arch, trial.distributions)
            yield arch


def suggest(trial: Any, name: str, distribution: Distribution) -> Any:
    """Have an Optuna trial make one choice."""
    if isinstance(distribution, Categories):
        return trial.suggest_categorical(name, distribution.labels)
    method = trial.suggest_int if distribution.whole else trial.suggest_float
    return method(name, distribution.low, distribution.high, step=distribution.step, log=distribution.log)


@contextmanager
def _quiet() -> Iterator[None]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
