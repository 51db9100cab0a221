import inspect
import json

import numpy as np
import optuna
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from search_spaces import ArchitectureError, Choices, ChoiceSpace, NetworkShape, TaskShape, convnet, mlp
from search_spaces.choices import Interval

SHAPE, PAIR = TaskShape((4,), 2), (1, 2)


def conditional(trial):
    if trial.suggest_categorical("kind", ["plain", PAIR, np.float64(0.5), print]) is PAIR:
        trial.suggest_float("rate", 0, 0.35, step=0.1)
    return trial.suggest_int("width", 1, 1000, log=True), trial.params


@pytest.mark.parametrize("name", ["suggest_int", "suggest_float", "suggest_categorical"])
def test_the_signatures_are_optuna_s(name):
    ours, theirs = (inspect.signature(getattr(kind, name)).parameters.values() for kind in (Choices, optuna.Trial))
    assert [(p.name, p.kind, p.default) for p in ours] == [(p.name, p.kind, p.default) for p in theirs]


@given(st.integers(1, 50), st.integers(0, 9), st.integers(1, 4))
def test_an_interval_gives_every_step_and_nothing_else(low, steps, step):
    interval, random = Interval(low, low + steps * step + step - 1, step, False, True), np.random.RandomState(0)
    assert {interval.sample(random) for _ in range(300)} == set(range(low, low + steps * step + 1, step))


def test_a_logarithmic_choice_is_even_over_decades():
    random = np.random.RandomState(0)
    values = [Interval(1e-4, 1, None, True, False).sample(random) for _ in range(2000)]
    assert np.histogram(np.log10(values), 4, (-4, 0))[0] / 2000 == pytest.approx([0.25] * 4, abs=0.04)


def test_a_string_builds_what_was_drawn_and_a_mutant_stays_in_the_space():
    space, random, rates = ChoiceSpace(conditional, SHAPE), np.random.RandomState(0), set()
    for _ in range(100):
        arch = space.sample(random)
        assert space.build(arch, NetworkShape())[1] == json.loads(arch)
        rates.add(space.params(arch).get("rate"))
        for mutant in space.mutations(arch, random):
            before, after = space.params(arch), space.params(mutant)
            assert space.canonical(mutant) == mutant
            assert sum(before[name] != after[name] for name in before.keys() & after.keys()) <= 1
    assert rates == {None, 0.0, 0.1, 0.2, 0.3}


@pytest.mark.parametrize(
    ("arch", "cause"),
    [("wide", "malformed"), ('{"kind": "plain"}', "lacks"), ('{"kind": "plain", "width": 0}', "does not offer 0")],
)
def test_a_string_outside_the_space_is_refused(arch, cause):
    with pytest.raises(ArchitectureError, match=cause):
        ChoiceSpace(conditional, SHAPE).canonical(arch)


@pytest.mark.parametrize(
    ("function", "shape"), [(mlp, (7,)), (convnet, (1, 8, 8)), (convnet, (3, 64, 45)), (convnet, (3, 2, 2))]
)
def test_the_built_in_spaces_fit_their_task(function, shape):
    space, random = ChoiceSpace(function, TaskShape(shape, 5)), np.random.RandomState(0)
    for _ in range(10):
        model, optimizer = space.build(space.sample(random), NetworkShape())
        assert model(torch.randn(3, *shape)).shape == (3, 5)
        assert optimizer.param_groups[0]["params"] == list(model.parameters())


@given(st.integers(-2000, 50), st.integers(1, 25), st.integers(1, 6))
def test_a_stepped_choice_takes_the_values_that_a_person_would_write(first, step, decimals):
    written = [float(f"{place * step}e-{decimals}") for place in range(first, max(first, 0) + 4)]
    interval = Interval(written[0], written[-1], float(f"{step}e-{decimals}"), False, False)
    for place, value in list(enumerate(written))[-8:]:
        summed = interval.low + place * interval.step
        assert repr(interval.nearest(summed)) == repr(value)
        assert value in interval and min(summed, interval.high) in interval
        assert value + interval.step / 2 not in interval


def test_steps_that_no_decimal_holds_pass_through_zero_too():
    assert Interval(-1, 1, 1 / 3, False, False).nearest(0.01) == 0
    assert Interval(-3 * 0.1, 1, 0.1, False, False).nearest(0.01) == 0


def test_a_stored_candidate_keeps_its_rounding_and_no_other_takes_its_place():
    def slope(trial):
        return trial.suggest_float("slope", -0.3, 0.3, step=0.1), trial.suggest_categorical("eps", [1e-12, 1e-13])

    space = ChoiceSpace(slope, SHAPE)
    stored = '{"slope": 5.55111512312578e-17, "eps": 1e-12}'
    space.keep_spellings([stored])
    assert space.canonical({"slope": 0.0, "eps": 1e-12}) == stored
    assert space.canonical({"slope": 0.0, "eps": 1e-13}) == '{"slope": 0.0, "eps": 1e-13}'
    assert space.build(stored, NetworkShape()) == (5.55111512312578e-17, 1e-12)


def test_a_function_that_exits_fails_when_it_is_built_and_not_when_it_is_drawn():
    def exits(trial):
        raise SystemExit(trial.suggest_int("code", 1, 1))

    space = ChoiceSpace(exits, SHAPE)
    arch = space.sample(np.random.RandomState(0))
    with pytest.raises(SystemExit):
        space.build(arch, NetworkShape())
