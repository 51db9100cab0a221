"""Optuna's tree-structured Parzen estimator (Bergstra et al., 2011) as a sampler."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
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
        self._asked: dict[str, tuple[dict, dict]] = {}  # each candidate's values and distributions, in Optuna's terms
        self._forms: dict[str, list[tuple]] = defaultdict(list)

    def propose(self, search: SearchState) -> Iterator[str]:
        assert isinstance(search.space, ChoiceSpace)
        with _quiet():
            study = self._study_of_past(search)
        repeats = 0
        while True:
            is_guided = search.trials and repeats < _REPEATS
            with _quiet():
                trial = study.ask() if is_guided else _random_trial(search)
                arch = search.space.draw(partial(self._suggest, trial))
            repeats = repeats + 1 if arch in search.seen else 0
            self._asked.setdefault(arch, (trial.params, trial.distributions))
            yield arch

    def _study_of_past(self, search: SearchState) -> Any:
        import optuna

        sampler = optuna.samplers.TPESampler(seed=_seed(search), n_startup_trials=2, constant_liar=True)
        study = optuna.create_study(sampler=sampler)
        for place, past in enumerate(search.trials):
            params, distributions = self._asked[past.arch]
            study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=place))
        return study

    def _suggest(self, trial: Any, name: str, distribution: Distribution) -> Any:
        """Have Optuna make a choice. It lets only the bounds of one name vary, so each other form gets its own."""
        form = _form(distribution)
        forms = self._forms[name]
        if form not in forms:
            forms.append(form)
        if form != forms[0]:
            name = f"{name} (form {forms.index(form)})"
        return suggest(trial, name, distribution)


def suggest(trial: Any, name: str, distribution: Distribution) -> Any:
    """Have an Optuna trial make one choice."""
    if isinstance(distribution, Categories):
        return trial.suggest_categorical(name, distribution.labels)
    method = trial.suggest_int if distribution.whole else trial.suggest_float
    value = method(name, distribution.low, distribution.high, step=distribution.step, log=distribution.log)
    return distribution.nearest(value)


def _form(distribution: Distribution) -> tuple:
    """Return what Optuna requires to be the same in all choices of one name."""
    if isinstance(distribution, Categories):
        return (distribution.labels,)
    return distribution.whole, distribution.log


def _random_trial(search: SearchState) -> Any:
    import optuna

    return optuna.create_study(sampler=optuna.samplers.RandomSampler(_seed(search))).ask()


def _seed(search: SearchState) -> int:
    return int(search.random.randint(2**31))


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
