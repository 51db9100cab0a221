"""Samples that belong together stay together: copies, groups, and rows in the order of time."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from gene_nas import Task
from gene_nas.errors import UserError
from gene_nas.tasks.images.datasets import load_own
from gene_nas.tasks.images.image_set import held_out_set
from gene_nas.tasks.images.task import ImageTask
from gene_nas.tasks.splits import Relations, Split
from gene_nas.tasks.tables.relations import read_times
from gene_nas.tasks.tables.suspects import may_be_time
from gene_nas.tasks.tables.task import TableTask
from gene_nas.tasks.tables.text import TextTask


@pytest.fixture
def random():
    return np.random.default_rng(0)


def noise(random, rows, columns=4):
    return pd.DataFrame(random.normal(size=(rows, columns)).round(3)).add_prefix("m")


def found(frame):
    return TableTask(frame, "y", None).find_split(Split(), ["group", "time", "time_as_input", "new_groups"])


def parts(frame, rule, **sets):
    return TableTask(frame, "y", None, **sets).with_split(rule).split(0.2, 0.2)


def values(task, column):
    """The values of an input in the training, the validation and the test rows."""
    place = task.preparation.columns.index(column)
    return [task.rows(each)[:, place] for each in (task.train, task.validation, task.test)]


def are_apart(sets):
    return sum(len(set(each)) for each in sets) == len(set().union(*sets))


def patients(random, count=100, visits=4):
    who = np.repeat(np.arange(count), visits)
    frame = noise(random, count).iloc[who].reset_index(drop=True) + 0.1 * noise(random, len(who))
    return frame.assign(who=who, y=random.choice(["yes", "no"], count)[who])


def dated(random, trend):
    frame = noise(random, 600).assign(day=pd.date_range("2021-01-01", periods=600).strftime("%d/%m/%Y"))
    return frame.assign(y=frame.m0 + trend * np.sin(np.arange(600) / 70) + random.normal(size=600))


@pytest.mark.parametrize("kind", ["groups", "times"])
def test_a_smaller_share_lies_within_a_larger_and_parts_no_unit(random, kind):
    numbers = random.integers(60, size=500)
    relations = Relations(np.arange(500), **{kind: numbers})
    small, large = (relations.held_out(numbers % 3, share) for share in (0.1, 0.3))
    assert large[small].all()
    assert (small.mean(), large.mean()) == pytest.approx((0.1, 0.3), abs=0.02)
    assert are_apart([numbers[large], numbers[~large]])


def test_training_keeps_a_group_of_each_class_and_a_huge_group():
    groups = np.repeat(np.arange(12), [100, *[5] * 11])
    held = Relations(np.arange(155), groups).held_out(groups == 7, 0.3)
    assert not held[np.isin(groups, [0, 7])].any()
    assert held.sum() == 45


def test_unrelated_rows_are_split_as_without_a_rule(random):
    frame = noise(random, 300).assign(age=random.integers(20, 60, 300), plan=random.choice(["a", "b"], 300))
    frame["y"] = (frame.age > 40) ^ (frame.m0 > 1)
    assert found(frame) == Split()
    assert parts(frame, Split()).fingerprint() == parts(frame, Split(join_copies=False)).fingerprint()


@pytest.mark.parametrize("ids", [None, "numbers", "words"])
def test_the_copies_of_an_oversampled_class_stay_together_whatever_their_ids(random, ids):
    rows = noise(random, 220).assign(y=np.arange(220) < 20)
    frame = pd.concat([rows, *[rows[:20]] * 9], ignore_index=True).sample(frac=1, random_state=0)
    if ids:
        frame["id"] = frame.index if ids == "numbers" else [f"r{number}" for number in frame.index]
    task = parts(frame, Split())
    rows_of = [list(zip(*each, strict=True)) for each in zip(values(task, "m0"), values(task, "m1"), strict=True)]
    assert are_apart(rows_of)
    assert len(set(task.clusters(task.test))) == len(set(rows_of[2])) < len(task.test)
    assert found(frame) == Split()


def test_rows_that_are_equal_by_chance_are_no_copies(random):
    inputs = random.integers(4, size=(600, 3))
    frame = pd.DataFrame(inputs).add_prefix("m").assign(y=inputs.sum(1) > 4)
    assert parts(frame, Split()).fingerprint() == parts(frame, Split(join_copies=False)).fingerprint()
    task = Task((inputs, frame.y.to_numpy(int)))
    assert task.with_split(Split()).split(0.2).fingerprint() == task.split(0.2).fingerprint()


def test_test_rows_that_copy_training_rows_do_not_count(random):
    frame = noise(random, 130).assign(y=random.normal(size=130))
    test = frame[90:].astype(str).rename(columns=str.upper).iloc[:, ::-1]
    task = TableTask(frame[:100], "y", None, test=test).with_split(Split()).split(0, 0.2)
    assert len(task.test) == 30
    assert "Of the 40 test rows, 10 are copies" in task.notices()[0]
    assert "own test set" in task.holds_for(task.test)


def test_copies_of_images_stay_together_and_leave_the_test_set(random):
    images = random.integers(256, size=(40, 4, 4), dtype=np.uint8)
    data = load_own((np.tile(images[:30], (2, 1, 1)), np.arange(60) % 2))
    task = ImageTask(data).with_split(Split()).split(0.2, 0.2)
    assert are_apart([list(map(bytes, each.images)) for each in (task.train, task.validation, task.test)])
    for start, left in ((20, 10), (0, 0)):
        test = held_out_set(images[start:][:20, ..., None].repeat(3, -1), np.ones(20, int), data, "the test set")
        task = ImageTask(data, test=test).with_split(Split())
        assert len(task.test or ()) == left
        assert f"{20 - left} are copies of images" in task.notices()[0]


@pytest.mark.parametrize("form", ["tensors", "loader"])
def test_a_task_keeps_its_groups_and_its_copies_together(form):
    inputs = torch.randn(120, 3, generator=torch.Generator().manual_seed(0))
    inputs[:, 0] = torch.arange(120) // 4
    inputs[-1] = inputs[0]  # which ties the last group to the first
    data = inputs, torch.arange(120) % 7 % 2
    if form == "loader":
        data = DataLoader(TensorDataset(*data), 8, sampler=range(10, 120))
    task = Task(data, groups=[f"g{number // 4}" for number in range(120)]).with_split(Split()).split(0.2, 0.2)
    assert are_apart([task.rows(each)[:, 0] for each in (task.train, task.validation, task.test)])
    assert len(set(task.clusters(task.test))) <= 7
    assert task.holds_for(task.test) == "samples of new groups"


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1, 2], "each of the 3 samples"), ([1, None, 2], "no value for sample 1"), ([1] * 3, "one")],
)
def test_mistaken_groups_are_refused(groups, message):
    with pytest.raises(UserError, match=message):
        Task((torch.eye(3), torch.arange(3)), groups=groups)


@pytest.mark.parametrize("spell", [str, "P{}".format, int])
def test_a_column_that_fixes_the_target_is_the_group_and_no_input(random, spell):
    frame = patients(random)
    frame["who"] = frame.who.map(spell)
    frame["copy"] = np.arange(len(frame)) // 4 + np.arange(len(frame)) % 4 / 10
    rule = found(frame.drop(columns="copy"))
    assert rule == Split(group="who")
    task = parts(frame, rule)
    assert are_apart([each.astype(int) for each in values(task, "copy")])
    assert "Left out as groups (1): who" in task.describe()
    assert task.holds_for(task.validation) == "rows with a new value of 'who'"


def test_a_few_branches_that_alone_fix_the_target_stay_an_input_and_get_both_figures(random):
    subjects = patients(random, 16, 25).assign(who=lambda frame: "s" + frame.who.astype(str))
    assert found(subjects).group == "who"
    branches = noise(random, len(subjects)).assign(who=subjects.who, y=subjects.y)
    assert found(branches) == Split(new_groups="who")


def test_patients_who_are_numbered_by_class_are_groups_and_ages_are_not(random):
    frame = patients(random)
    assert found(frame.assign(y=frame.who < 50)) == Split(group="who")
    frame["who"] = random.permutation(frame.who)
    assert found(frame.assign(y=frame.who < 50)) == Split()


@pytest.mark.slow
def test_trees_and_not_names_decide_on_a_date(random):
    assert found(dated(random, trend=3).sample(frac=1, random_state=0)).time == "day"
    needless = [found(dated(random, trend=0)) != Split() for _ in range(5)]
    assert sum(needless) <= 1  # noise looks like a drift in about one table of a hundred


@pytest.mark.slow
def test_a_time_is_an_input_for_a_trend_and_not_for_a_season_that_another_column_tells(random):
    frame = dated(random, trend=0)
    assert found(frame.assign(y=frame.y + np.arange(600) / 50)) == Split(time="day", time_as_input=True)
    season = np.cos(np.arange(600) / 95)
    frame = frame.assign(warmth=season + 0.3 * random.normal(size=600), y=frame.y + 5 * season)
    assert found(frame) == Split(time="day", time_as_input=False)
    assert "Dates (1): day (weekday, month, day of year)" in parts(frame, Split(time="day")).describe()


def test_the_test_is_latest_and_validation_before_it(random):
    frame = dated(random, trend=3).sample(frac=1, random_state=0)
    frame["day"] = frame.day.where(frame.index % 50 > 0, "")
    task = parts(frame, Split(time="DAY", time_as_input=True))
    train, validation, test = values(task, "day")
    assert np.nanmax(train) < validation.min() <= validation.max() < test.min()
    assert len(set(task.clusters(task.test))) == 10
    assert task.holds_for(task.test) == "later rows, by 'day'"


@pytest.mark.slow
def test_shops_that_differ_get_a_second_figure_and_keep_the_random_split(random):
    shops = random.integers(40, size=800)
    frame = noise(random, 800).assign(shop=[f"s{number}" for number in shops])
    assert found(frame.assign(y=frame.m0 + random.normal(size=800))) == Split()
    frame["y"] = frame.m0 + 2 * random.normal(size=40)[shops] + random.normal(size=800)
    rule = found(frame)
    assert rule == Split(new_groups="shop")
    task = parts(frame, rule)
    assert task.fingerprint() == parts(frame, Split()).fingerprint()
    second = TableTask(frame, "y", None).with_split(rule).on_new_groups(0.2, task)
    assert np.isnan(second.rows(second.test)[:, -1]).all()
    assert not np.isnan(second.rows(second.train)[:, -1]).any()
    assert (second.input_shape, second.holds_for(second.test)) == (task.input_shape, "rows with a new value of 'shop'")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (Split(group="whoo"), "no column 'whoo'. Did you mean 'who'"),
        (Split(time="Y"), "`time` names the target"),
        (Split(time="site"), "dates or numbers"),
        (Split(group="site"), "one value"),
        (Split(time="year"), "the same in all"),
    ],
)
def test_a_column_that_cannot_split_is_refused(random, rule, message):
    with pytest.raises(UserError, match=message):
        parts(patients(random).assign(site="north", year=2020), rule)


@pytest.mark.parametrize("leak", ["gaps", "gaps of one class", "reason", "amount", "noisy number", None])
def test_a_column_that_gives_the_target_away_is_named(random, leak):
    classes = random.integers(3 if leak == "gaps of one class" else 2, size=400)
    frame = noise(random, 400).assign(y=classes)
    frame["late"] = {
        "gaps": frame.m0.where(classes == 1).abs() + random.random(400),
        "gaps of one class": np.where(classes == 2, "2024-01-05", ""),
        "reason": np.array(list("abcdef"))[2 * classes + random.integers(2, size=400)],
        "amount": classes * random.uniform(5, 90, 400),
        "noisy number": np.exp(frame.m1) * random.normal(1, 0.02, 400),
        None: classes + random.normal(0, 0.5, 400),
    }[leak]
    if leak == "noisy number":
        frame["y"] = frame.pop("m1")
    notices = parts(frame, Split()).notices()
    assert [notice.startswith("The column 'late' alone gives the target away") for notice in notices] == [True] * bool(
        leak
    )
    assert ("empty" in "".join(notices)) == str(leak).startswith("gaps")


def test_what_is_constant_within_a_group_gives_nothing_away(random):
    frame = patients(random, count=60, visits=20)
    frame["height"] = random.normal(size=60)[frame.who]
    assert parts(frame, Split(group="who")).notices() == []
    assert "'height' alone" in parts(frame.drop(columns="who"), Split()).notices()[0]


def test_the_copies_of_an_oversampled_class_are_found_among_discrete_rows(random):
    rows = pd.DataFrame(random.integers(4, size=(540, 5))).add_prefix("m").assign(y=np.arange(540) < 40)
    task = parts(pd.concat([rows, *[rows[:40]] * 5], ignore_index=True), Split())
    sets = (task.train, task.validation, task.test)
    assert are_apart([list(map(bytes, task.rows(each)[each.labels.ravel() == 1])) for each in sets])
    assert 200 <= task.copied < 205
    assert parts(rows, Split()).copied == 0


def test_one_other_label_does_not_free_a_set_of_copies(random):
    rows = noise(random, 100).assign(y=np.arange(100) % 2)
    assert parts(pd.concat([rows, rows, rows[:3].assign(y=1 - rows.y)], ignore_index=True), Split()).copied == 100


@pytest.mark.parametrize("times", [2, 5])
def test_copies_of_texts_are_found(random, times):
    texts = pd.DataFrame({"message": [f"this is message {number}" for number in range(60)], "y": np.arange(60) % 2})
    assert TextTask(pd.concat([texts] * times), "y", None).with_split(Split()).split(0.2).copied == 60 * (times - 1)
    assert len(TextTask(texts[:50], "y", None, test=texts[40:]).with_split(Split()).test) == 10


@pytest.mark.parametrize("gap", [None, "Unknown"])
def test_rows_of_an_unknown_group_are_on_neither_side(random, gap):
    frame = patients(random, visits=6)
    frame["who"] = frame.who.map("P{}".format).where(np.arange(600) % 3 > 0, gap)
    assert found(frame) == Split(group="who")
    task = parts(frame, Split(group="who"))
    assert len(task.train) + len(task.validation) + len(task.test) == 400
    assert "200 have no value of 'who'" in task.notices()[-1]
    assert len(TableTask(frame, "y", None).with_split(Split(group="who")).split(0).train) == 600


@pytest.mark.parametrize("spelling", ["%Y%m%d", "%s", "%d%b%Y", "%A, %B %d, %Y", "%b %Y", "%b-%y", "%m/%Y", "%G-W%V"])
def test_times_are_read_in_their_order_whatever_their_name(spelling):
    days = pd.Series(pd.date_range("2019-01-01", periods=30, freq="MS"))
    cells = days.dt.strftime(spelling) if spelling != "%s" else (days - pd.Timestamp(0)).dt.total_seconds()
    assert (np.diff(read_times(cells)) > 0).all()
    assert may_be_time(cells.rename("when").sample(frac=1, random_state=0))


@pytest.mark.parametrize("spell", ["P{}".format, "INV-2019-{:04}".format, "at 10:30 XYZ in 2019, room {}".format, int])
def test_other_columns_are_no_times(spell):
    assert not may_be_time(pd.Series(range(1990, 2040), name="when").map(spell))


@pytest.mark.slow
def test_a_quarter_is_found_behind_other_dates(random):
    frame = dated(random, trend=0).assign(quarter=[f"Q{row // 50 % 4 + 1} {2019 + row // 200}" for row in range(600)])
    frame = frame.assign(day=random.permutation(frame.day), y=frame.y + np.arange(600) / 50)
    frame.insert(0, "expiry", random.permutation(frame.day))
    assert found(frame).time == "quarter"


@pytest.mark.slow
def test_few_subjects_get_a_second_figure_and_weekdays_do_not(random):
    frame = patients(random, count=7, visits=60)
    frame = frame.assign(who=frame.who.map("S{}".format), y=frame.who % 2 + 0.3 * random.normal(size=420))
    assert found(frame) == Split(new_groups="who")
    task = TableTask(frame, "y", None).with_split(Split(new_groups="who"))
    assert len(task.on_new_groups(0.2, task.split(0.2)).test) == 3 * 60
    assert found(frame.assign(**noise(random, 420))) == Split()


@pytest.mark.parametrize("rule", [Split(group="who"), Split(time="who"), Split(group="who", time="who")])
def test_test_rows_of_a_known_group_or_an_earlier_time_do_not_count(random, rule):
    frame = patients(random, count=30)
    test = frame[::4].astype({"who": float})
    task = TableTask(frame[:80].drop(test.index[:20]), "y", None, test=test).with_split(rule).split(0)
    assert len(task.test) == 10
    assert "Of the 30 test rows, 20 " in task.notices()[-1]
