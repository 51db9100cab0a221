"""Each kind of column keeps its information, leaks no target, and reads new rows as it read the training rows."""

import numpy as np
import pandas as pd
import pytest
import torch

from gene_nas.errors import UserError
from gene_nas.tasks.splits import Relations, Split
from gene_nas.tasks.tables.features import TableFeatures
from gene_nas.tasks.tables.kinds import Kinds
from gene_nas.tasks.tables.preparation import Preparation
from gene_nas.tasks.tables.reading import read_table
from gene_nas.tasks.tables.statistics import Targets, target_statistics
from gene_nas.tasks.tables.task import TableTask

ROWS = 1_000
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=ROWS)
SHOPS = RANDOM.integers(0, 100, ROWS)
SALES = pd.DataFrame({"shop": [f"s{each}" for each in SHOPS], "x": NOISE[::-1]})
SALES["y"] = 5 * RANDOM.normal(size=100)[SHOPS] + NOISE
MOMENTS = pd.Timestamp("2021-01-01") + pd.to_timedelta(RANDOM.integers(0, 3 * 365 * 24, ROWS), "h")


def fit(cells, y=NOISE, kind=None):
    frame = cells if isinstance(cells, pd.DataFrame) else pd.DataFrame({"x": cells})
    return Preparation.fit(frame, Targets(np.asarray(y)[: len(frame)], False), Kinds(given={"x": kind} if kind else {}))


def read(preparation, cells):
    """The first entry of each new cell, and the notices as one text."""
    frame = cells if isinstance(cells, pd.DataFrame) else pd.DataFrame({"x": cells})
    matrix = preparation.encode(frame)
    return matrix[:, 0], " ".join(preparation.notices(frame, matrix))


def inputs(preparation, cells):
    return TableFeatures(preparation)(torch.from_numpy(preparation.encode(pd.DataFrame({"x": cells})))).numpy()


def unexplained(features, y):
    features = np.column_stack([features, np.ones(len(y))])
    return np.var(y - features @ np.linalg.lstsq(features, y)[0]) / np.var(y)


def test_a_date_gives_the_calendar_that_pandas_knows():
    y = (MOMENTS.day_of_week >= 5) + 1.0 * (MOMENTS.hour == 8) + (MOMENTS.month == 12) + (MOMENTS.day < 9)
    preparation = fit(MOMENTS, y)
    parts = [MOMENTS.hour, MOMENTS.day_of_week, MOMENTS.day, MOMENTS.month, MOMENTS.day_of_year]
    np.testing.assert_array_equal(preparation.encode(pd.DataFrame({"x": MOMENTS}))[:, 1:], np.column_stack(parts))
    features = inputs(preparation, MOMENTS)
    assert unexplained(features, y - (MOMENTS.day < 9)) < 0.01
    assert preparation.continuous == 6 and set(np.unique(features[:, 6:])) == {0, 1}


def test_a_calendar_that_says_nothing_or_does_not_recur_has_few_inputs():
    assert fit(MOMENTS).used[0].calendar == {"hour": (), "weekday": (), "day of year": ()}
    assert list(fit(pd.date_range("2021-01-01", periods=50)).used[0].calendar) == ["weekday"]


def test_the_calendar_is_that_of_the_column_s_own_zone():
    days = pd.date_range("2021-01-01", periods=400, tz="Europe/Berlin")
    preparation = fit(days)
    weekdays = preparation.encode(pd.DataFrame({"x": days}))[:, 1 + list(preparation.used[0].calendar).index("weekday")]
    assert weekdays.tolist() == days.day_of_week.tolist()


def test_the_trend_stays_level_after_the_training_rows():
    preparation = fit(MOMENTS)
    trend = inputs(preparation, [MOMENTS.max(), pd.Timestamp("2060-01-01")])[:, 0]
    assert trend[0] == pytest.approx(trend[1], abs=1e-4)
    assert "far outside the training dates, 2021-01-0" in read(preparation, ["2060-01-01"])[1]
    assert read(preparation, ["2024-06-01 09:00"])[1] == ""


def test_a_long_tail_gets_a_logarithmic_scale():
    incomes = np.exp(2 * NOISE)
    assert unexplained(inputs(fit(incomes), incomes), NOISE) < 0.03


def test_text_gives_its_words():
    preparation = fit(["Good coffee, really!", "bad tea", "", "好吃"] * 9 + ["once"], kind="text")
    words = preparation.used[0].words
    assert set(words) == {"good", "coffee", "really", "bad", "tea", "好", "吃"}
    found = inputs(preparation, ["BAD coffee (bad)", "goodness", "很好", None])
    assert [{words[place] for place in np.flatnonzero(row[:-1])} for row in found] == [
        {"bad", "coffee"},
        set(),
        {"好"},
        set(),
    ]
    assert found[:, -1].tolist() == [0, 0, 0, 1]


def test_statistics_equal_the_estimates_of_a_random_effect():
    levels = np.repeat(np.arange(50), 8)
    y = RANDOM.normal(size=50)[levels] + NOISE[:400]
    table = y.reshape(50, 8)
    within = table.var(1, ddof=1).mean()
    between = table.mean(1).var(ddof=1) - within / 8
    expected = (table.mean(1) - y.mean()) * between / (between + within / 8)
    np.testing.assert_allclose(target_statistics(levels, 51, y[None])[:, 0], [*expected, 0])


@pytest.mark.parametrize("relation", ["copies", "groups", "times"])
def test_a_row_learns_nothing_from_itself_its_group_or_later_rows(relation):
    rows = np.arange(ROWS)
    relations = Relations(**{"copies": rows} | {relation: rows // 10})
    hidden = rows >= 500 if relation == "times" else rows // 10 == 50
    classes = (SALES.y > 0).to_numpy(int)
    swapped = classes.copy()
    swapped[hidden] = classes[hidden][::-1]
    before, after = (Targets(each, True, relations).out_of_fold(SHOPS, 1) for each in (classes, swapped))
    np.testing.assert_array_equal(before[500:510], after[500:510])
    assert before[500:510].any() and (before != after).any()


def test_many_categories_are_learned_from_the_training_rows_alone():
    whole = TableTask(SALES, "y", None).with_split(Split(join_copies=False))
    task = whole.split(0.2, 0.2)
    for samples in (task.train, task.validation, task.test):
        assert 0.02 < unexplained(task.rows(samples)[:, 1], samples.labels.ravel()) < 0.15
    other = TableTask(SALES.assign(y=NOISE), "y", None).split(0.2, fitted=task)
    assert other.input_shape == task.input_shape
    for samples in (other.train, other.test):
        assert np.abs(other.rows(samples)[:, 1]).max() < 0.3
        assert unexplained(other.rows(samples)[:, 1], samples.labels.ravel()) > 0.97


def test_new_groups_have_no_statistics():
    whole = TableTask(SALES, "y", None).with_split(Split(new_groups="shop"))
    second = whole.on_new_groups(0.2, whole.split(0.2))
    assert not second.rows(second.test)[:, 1].any() and second.rows(second.train)[:, 1].any()


def test_an_unknown_one_of_many_categories_is_a_rare_one():
    preparation = fit(SALES.shop.to_numpy(), SALES.y)
    assert inputs(preparation, ["new"]).tolist() == [[0, 1]]
    assert "counts as a rare one: 'new'" in read(preparation, ["new"])[1]


@pytest.mark.parametrize(
    ("cells", "is_category"),
    [(["EU", "AS"], True), (["Europe", "Asia", ""], True), (["rent", "own"], False), (["Y", "N"], False)],
)
def test_na_is_a_category_among_codes_or_beside_empty_cells(cells, is_category):
    assert ("NA" in fit([*cells, "NA"] * 9).used[0].categories) == is_category


@pytest.mark.parametrize("row", range(5))
def test_a_code_with_a_letter_makes_categories_on_whichever_side_it_falls(row):
    families = SHOPS.astype(str).astype(object)
    families[row] = "99A"
    task = TableTask(SALES.assign(shop=families), "y", None).split(0.4, 0.4)
    assert task.preparation.used[0].kind == "category"


@pytest.mark.parametrize(
    ("cells", "advice"),
    [
        ([*NOISE.round(2).astype(str)[1:], "trace"], "'trace' in the column 'x' is not a number"),
        ([*(f"{each} m" for each in SHOPS[1:]), "9 mm"], "'9 mm' in the column 'x' is not a number in 'm'"),
        ([*MOMENTS.astype(str)[1:], "soon"], "'soon' in the column 'x' is not a date"),
    ],
)
def test_a_refusal_names_the_flag_which_then_works(cells, advice):
    with pytest.raises(UserError, match=f'{advice}.*--column "x=KIND"'):
        fit(cells)
    with pytest.raises(UserError, match=f'{advice}.*--column "x=KIND"'):
        read(fit(cells[:-1]), cells[-1:])
    assert fit(cells, kind="category").used[0].kind == "category"


def test_bounds_are_numbers_and_words_are_gaps_if_the_user_says_number():
    values, notices = read(fit(["1", "2", "trace"] * 9, kind="number"), ["<0.5", "2+", "trace"])
    np.testing.assert_array_equal(values, [0.5, 2, np.nan])
    assert "read as its number: '<0.5', '2+'" in notices and "which is a gap: 'trace'" in notices
    with pytest.raises(UserError, match="'9 mm'"):
        read(fit(["1 m", "2 m"] * 9, kind="number"), ["9 mm"])


@pytest.mark.parametrize(
    ("trained", "new", "value", "is_named"),
    [("{}%", "45", 0.45, True), ("{}%", 45, 0.45, True), ("{}%", 0.45, 0.45, True), ("{}", "45%", 45, True)],
)
def test_percentages_keep_the_training_scale(trained, new, value, is_named):
    values, notices = read(fit([trained.format(each) for each in SHOPS]), [new])
    assert (values[0], "%" in notices) == (pytest.approx(value), is_named)


@pytest.mark.parametrize(("factor", "is_named"), [(1, False), (1.5, False), (100, True), (0.01, True)])
@pytest.mark.parametrize("values", [SHOPS, 500 + 45 * SHOPS, np.exp(2 * NOISE)])
def test_another_scale_is_named(values, factor, is_named):
    assert ("'x' has values from" in read(fit(values), factor * values[:50])[1]) == is_named


def test_the_decimal_mark_of_training_holds_in_another_dialect(tmp_path):
    def table(text):
        (tmp_path / "t.csv").write_text(text)
        return read_table(tmp_path / "t.csv")

    commas = fit(table("x;k\n" + "0,500;1\n2,750;2\n" * 9))
    assert read(commas, table('x,k\n"1,050",1'))[0] == np.float32(1.05)
    assert read(commas, table("x,k\n1.050,1"))[0] == np.float32(1.05)
    thousands = fit(table("x,k\n" + '"1,500",1\n"2,750",2\n' * 9))
    assert read(thousands, pd.DataFrame({"x": ["1,050"], "k": 1}))[0] == 1050
    with pytest.raises(UserError, match="could have three decimals"):
        read(thousands, table("x;k\n1.050;1"))


def test_another_order_of_dates_is_named_or_refused():
    days = MOMENTS.normalize()
    with pytest.raises(UserError, match="could begin with the year"):
        read(fit(days), days.strftime("%y-%m-%d"))
    np.testing.assert_array_equal(read(fit(days), days.strftime("%d/%m/%y"))[0], read(fit(days), days)[0])
    assert "another order" in read(fit(days.strftime("%d/%m/%Y")), ["12/31/2022"])[1]


@pytest.mark.parametrize("spell", [lambda moments: moments, lambda moments: moments.astype(str)])
def test_a_lost_or_gained_time_zone_leaves_the_clock_as_it_is(spell):
    zoned = MOMENTS.tz_localize("+05:30")
    for trained, new in ((zoned, MOMENTS), (MOMENTS, zoned)):
        preparation = fit(spell(trained))
        values, notices = read(preparation, spell(new))
        np.testing.assert_array_equal(values, read(preparation, spell(trained))[0])
        assert "time zone" in notices


@pytest.mark.parametrize(
    "cells", [[20240701, 20240702], [1719792000, 1719878400], ["2024Q3", "2024Q4"], [202407, 202408]]
)
def test_the_user_can_take_digits_and_periods_as_dates(cells):
    (column,) = fit(cells * 9, kind="date").used
    assert pd.to_datetime(column.read(pd.Series(cells[:1])), unit="D")[0] == pd.Timestamp("2024-07-01")


def test_an_unknown_category_among_the_given_test_rows_is_named():
    frame = pd.DataFrame({"home": ["rent", "own"] * 20, "y": NOISE[:40]})
    task = TableTask(frame, "y", None, test=pd.DataFrame({"home": ["own", "rent."], "y": 0.5})).split(0)
    assert any("Test rows: In 1 of 2 rows, 'home'" in each and "'rent.'" in each for each in task.notices())


def test_a_few_common_values_or_the_user_s_category_are_no_groups():
    jobs = np.where(SHOPS < 45, SHOPS % 4, 10 + np.arange(ROWS))
    frame = pd.DataFrame({"job": [f"j{each}" for each in jobs], "x": NOISE, "y": 9.0 * (jobs % 4) + NOISE[::-1]})
    assert TableTask(frame, "y", None).find_split(Split(), ["group"]).group is None
    task = TableTask(SALES.assign(y=SHOPS % 2), "y", None)
    assert task.find_split(Split(), ["group"]).group == "shop"
    assert task.with_columns({"Shop": "category"}).find_split(Split(), ["group"]).group is None


@pytest.mark.parametrize(
    "spelling",
    [
        "%A, %B %d, %Y at %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S %Y",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%dth of %B %Y %H:%M",
        "%Y%m%dT%H%M%S",
    ],
)
def test_dates_in_a_long_or_a_packed_form_are_dates(spelling):
    moments = MOMENTS[:100]
    preparation = fit(moments.strftime(spelling))
    expected = fit(moments).encode(pd.DataFrame({"x": moments}))
    np.testing.assert_array_equal(preparation.encode(pd.DataFrame({"x": moments.strftime(spelling)})), expected)
    assert read(preparation, moments.strftime(spelling))[1] == ""


def test_a_new_date_in_the_dotted_form_of_training_is_not_refused():
    preparation = fit(MOMENTS.strftime("%d.%m.%y"))
    assert read(preparation, ["22.03.23", "01/02/2023"])[0] == pytest.approx(
        read(preparation, ["2023-03-22", "2023-02-01"])[0]
    )
    assert read(preparation, ["22.03.23"])[1] == ""


def test_training_dates_that_begin_with_a_short_year_are_not_read_as_beginning_with_the_day():
    with pytest.raises(UserError, match=r"could begin with the year.*--column"):
        fit(MOMENTS.strftime("%y-%m-%d"))
    births = pd.Timestamp("1930-01-01") + pd.to_timedelta(np.arange(ROWS) * 36, "D")
    assert fit(births.strftime("%d-%m-%y")).used[0].day_first


def test_a_lost_time_of_day_is_named():
    assert "no time of day" in read(fit(MOMENTS), ["2022-03-05"])[1]
    assert read(fit(MOMENTS), ["2022-03-05 00:00"])[1] == ""


def test_a_percentage_that_is_taken_for_a_fraction_is_named():
    values, notice = read(fit([f"{each}%" for each in SHOPS]), ["1"])
    assert values == pytest.approx([1]) and "0.45 and 45% are read alike" in notice


@pytest.mark.parametrize("kind", [None, "number"])
def test_quantities_in_several_units_are_refused_and_codes_are_not(kind):
    lengths = [f"{each:.3f} {'m' if place % 4 else 'mm'}" for place, each in enumerate(NOISE)]
    with pytest.raises(UserError, match=r" mm' in the column 'x' is not in 'm'.*--column"):
        fit(lengths, kind=kind)
    assert fit(SALES[["x"]].assign(seat=[f"{each}{'AB'[each % 2]}" for each in range(ROWS)])).identifiers == ("seat",)


@pytest.mark.parametrize("values", [["CO", "Co", "NaCl"], ["NA", "Europe", "Asia", "N/A"]])
def test_categories_that_look_like_another_or_like_a_gap_stay_apart(values):
    assert len(np.unique(inputs(fit(values * 50), values), axis=0)) == len(values)


def test_the_target_of_given_test_rows_is_read_as_that_of_training():
    def test_targets(trained, tested):
        rows = SALES[:50].assign(y=[f"{each}{trained}" for each in range(50)])
        return TableTask(rows, "y", None, test=SALES[50:52].assign(y=[f"{each}{tested}" for each in (9, 45)])).test

    assert test_targets("%", "").labels == pytest.approx([0.09, 0.45])
    with pytest.raises(UserError, match="'9 mm' in the column 'y' is not a number in 'm'"):
        test_targets(" m", " mm")


@pytest.mark.parametrize("separator", "|,;")
def test_lists_of_tags_are_text(separator):
    tags = np.random.default_rng(0).choice([f"tag{each}" for each in range(30)], (200, 3))
    assert len(fit([separator.join(row) for row in tags]).used[0].words) == 30
