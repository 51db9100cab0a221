"""A table reads alike however it was saved, or the message names the line and the value."""

import numpy as np
import pandas as pd
import pytest

from gene_nas.errors import UserError
from gene_nas.tasks.tables import reading
from gene_nas.tasks.tables.dates import read_dates
from gene_nas.tasks.tables.numbers import find_unit, read_numbers
from gene_nas.tasks.tables.reading import read_table

CLEAN = "city,price,label\nOslo,1234.5,007\nRome,,NA\nBern,-0.25,1.0\n"
SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "german": "city;price;label\nOslo;1.234,5;007\nRome;#NV;NA\nBern;-0,25;1.0\n",
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Label\nMade by,me\n\n" + CLEAN,
    "padded title": "Prices; 2024,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("Rome", "\n,,\n  \n# checked\nRome") + "\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "rows end in a separator": "city,price,label\nOslo,1234.5,007,\nRome,,NA,\nBern,-0.25,1.0,\n",
    "header ends in a separator": CLEAN.replace("label", "label,"),
    "header again": CLEAN.replace("Bern", "city,price,label\nBern"),
    "header spelling": CLEAN.replace("label", " LABEL "),
    "units row": CLEAN.replace("Oslo", ",-,\nOslo"),
    "spaces and quotes": 'city, price, label\n"Oslo", "1,234.50", 007\nRome, n/a, NA\nBern, (0.25), 1.0',
    "totals": CLEAN + "Total,1234.25,\n",
}


@pytest.fixture
def read(tmp_path):
    def read(text, columns=()):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / "t.csv", columns)

    return read


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_clean_table(read, form):
    frame = read(SAVED[form], ["label"])
    assert list(frame) == ["city", "price", "label"]
    assert frame["city"].tolist() == ["Oslo", "Rome", "Bern"]
    assert frame["label"].tolist() == ["007", "NA", "1.0"]
    np.testing.assert_array_equal(read_numbers(frame["price"]), [1234.5, np.nan, -0.25])


@pytest.mark.parametrize("form", ["clean", "german", "title", "padded title", "empty columns"])
def test_the_header_is_found_without_names(read, form):
    assert list(read(SAVED[form])) == ["city", "price", "label"]


def test_unusual_tables_keep_their_rows(read):
    assert list(read(",a,b\n0,1,2\n1,3,4\n")) == ["Unnamed: 0", "a", "b"]
    assert read("x\n1,5\n2,5\n", ["x"])["x"].tolist() == ["1,5", "2,5"]
    assert len(read("cover,age\nbasic,30\nbasic,41\ntotal,52\n")) == 3
    assert len(read("a,b\n-,-\n+,-\n")) == 2
    assert read(f"a,b\n1,{'x' * 200_000}\n", ["a"]).shape == (1, 2)
    assert read('a,b\n1, "x, ""y"", z"\n2,"u, ""v"""\n')["b"].tolist() == ['x, "y", z', 'u, "v"']


def test_the_index_holds_the_lines_of_the_file(read):
    assert read('Title\n\na,b\n1,"two\nlines"\n\n# note\n2,x\n', ["a"]).index.tolist() == [4, 8]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b", "no rows"),
        ("a,b\n,\n", "no rows"),
        ("aa,b\n1,2\n", "no column 'a'. Did you mean 'aa'"),
        ("a,b,b\n1,2,3\n", "2 columns called 'b'"),
        ('a,b\n1,"x\ny"\n2,3\n4,5,6\n7,8\n', "line 5: '4,5,6' has 3 cells, not 2"),
        ("a,b\n1,2\n3,4\n5", "line 4: '5' has 1 cells"),
        ('a,b\n1,2\n3,"x\n4,5\n', "line 3: a quote opens"),
        ("a,b\n1,é\n".encode("cp1252"), "line 2: this is not UTF-8"),
    ],
)
def test_a_malformed_file_is_refused_with_the_cause(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text, ["a"])


def test_a_missing_or_foreign_file_is_refused(tmp_path):
    (tmp_path / "t.parquet").write_text(CLEAN)
    for name, message in [("none.csv", "No such file"), ("t.parquet", "cannot read"), ("t.xls", "save it as .csv")]:
        with pytest.raises(UserError, match=message):
            read_table(tmp_path / name)


@pytest.mark.parametrize("limit", ["BYTES", "ROWS", "COLUMNS", "CELLS"])
def test_a_table_past_a_limit_is_refused(read, tmp_path, monkeypatch, limit):
    read(CLEAN).to_parquet(tmp_path / "t.parquet")
    monkeypatch.setattr(reading, f"MAX_{limit}", 2)
    for name in ("t.csv", "t.parquet"):
        with pytest.raises(UserError, match=f"{limit.lower()}, and the limit is 2"):
            read_table(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a;b\n1.234;0,5", 1234),
        ("a;b\n1.234;0.5", 1.234),
        ("a;b\n1,234;0,5", 1.234),
        ("a,b\n1.234,x", 1.234),
        ('a,b\n"1,234",x', 1234),
        ('a,b\n"1,234","0,5"', 1.234),
        ('a,b\n"12,34,567",x', 1234567),
        ("a;b\n1\u202f234,5;x", 1234.5),
        ("a;b\n1'234.5;x", 1234.5),
        ("a;b\n1,5E-3;x", 0.0015),
        ("a,b\n\u22125,x", -5),
        ("a,b\n5-,x", -5),
        ("a,b\n12.5 %,x", 0.125),
        ('a,b\n"-$1,200.50",x', -1200.5),
        ("a;b\n3,50 €;x", 3.5),
        ("a;b\n1,234 kg;0,5", 1.234),
    ],
)
def test_numbers_follow_their_file(read, text, value):
    cells = read(text)["a"]
    assert read_numbers(cells, find_unit(cells)).tolist() == [value]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n5;x\n1.234;x", "line 3: '1.234' in the column 'a' could have three decimals"),
        ("a\tb\n1,234\tx", "line 2: '1,234' in the column 'a' could have three decimals"),
        ("a;b\n1,5;x\n2,5;x\n3.5;x", "line 4: '3.5' in the column 'a' does not have the decimal mark ','"),
    ],
)
def test_a_doubtful_number_is_not_guessed(read, text, message):
    with pytest.raises(UserError, match=message):
        read_numbers(read(text)["a"])


DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%d %B %Y", "%d-%b-%y", "%b %d, %Y"]


@pytest.mark.parametrize("day", DAYS)
@pytest.mark.parametrize(("time", "step"), [("", "D"), (" %H:%M:%S", "s"), (" %I:%M %p", "min"), ("T%H:%M%z", "min")])
def test_dates_read_alike_in_every_spelling(day, time, step):
    seconds = np.random.default_rng(0).integers(0, 1_800_000_000, 100)
    moments = pd.Series(pd.to_datetime(seconds, unit="s", utc=True)).dt.floor(step)
    typed = (moments.dt.tz_convert("+05:30") if "z" in time else moments).dt.strftime(day + time)
    expected = [moment.timestamp() / 86_400 for moment in moments]
    np.testing.assert_allclose(
        read_dates(typed.str.replace(r"(^|[/ ])0(\d[/ :])", r"\1\2", regex=True)), expected, rtol=1e-12
    )


def test_a_doubtful_or_impossible_date_is_not_guessed(read):
    with pytest.raises(UserError, match="line 2: '01/02/2024' in the column 'a' could begin with the day or the month"):
        read_dates(read("a\n01/02/2024\n03/04/2024")["a"])
    for wrong in ("2024-02-30", "soon"):
        with pytest.raises(UserError, match=f"line 3: '{wrong}' in the column 'a' is not a date"):
            read_dates(read(f"a\n2024-01-01\n{wrong}")["a"])
