"""Tables in gzip files and Excel workbooks."""

import datetime
import gzip
import zipfile

import openpyxl
import pytest

from gene_nas.errors import UserError
from gene_nas.planning.data import Loading, find_data
from gene_nas.tasks.tables import reading
from gene_nas.tasks.tables.reading import read_table

TEXT = b"Sales in May\n\ncode;region;price\n007;NA;1,5\n012;EU;2,25\n"


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.create_sheet("notes").append(["not", "read"])
    book.save(path)
    return path


def test_a_packed_file_reads_as_the_plain_one(tmp_path):
    (tmp_path / "a.csv").write_bytes(TEXT)
    (tmp_path / "a.CSV.GZ").write_bytes(gzip.compress(TEXT))
    packed = read_table(tmp_path / "a.CSV.GZ")
    assert packed.equals(read_table(tmp_path / "a.csv"))
    assert packed.attrs["decimal_mark"] == ","


def test_a_sheet_gives_its_cells_as_text_under_its_own_row_numbers(tmp_path):
    day = datetime.datetime(2024, 2, 1)
    rows = [
        [],
        ["Sales; May"],
        [None, "code", "the\nregion", "price", "day", "sold"],
        [None, "007", "NA", 1.234, day, True],
        [],
        [None, "012", " two\nlines ", 2, None, False],
        [None, "Total", None, 3.234],
    ]
    frame = read_table(workbook(tmp_path / "a.xlsx", rows), ["Sold"])
    assert list(frame) == ["code", "the region", "price", "day", "Sold"]
    assert frame.T.to_dict("list") == {
        4: ["007", "NA", "1.234", "2024-02-01 00:00:00", "True"],
        6: ["012", "two\nlines", "2", "", "False"],
    }
    assert read_table(tmp_path / "a.xlsx", keeps_empty_rows=True).index.tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", TEXT, "Not a gzipped file"),
        ("a.csv.gz", gzip.compress(TEXT)[:-12], "ended before"),
        ("a.csv.gz", gzip.compress(TEXT)[:10] + b"\xff" * 20, "cannot read"),
        ("a.csv.gz", gzip.compress(b""), "is empty"),
        ("a.xlsx", TEXT, "cannot be read as an Excel workbook"),
        ("a.xls", TEXT, r"save it as \.csv.*\.xlsx"),
        ("a.csv.bz2", TEXT, r"save it as \.csv"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{message}|{message}.*{name}"):
        find_data(tmp_path / name, None).load(Loading(target="region"))


def test_a_workbook_without_the_table_in_front_says_so(tmp_path):
    with pytest.raises(UserError, match=r"first sheet of .* is empty"):
        read_table(workbook(tmp_path / "a.xlsx", []))
    with pytest.raises(UserError, match=r"first sheet of a\.xlsx has no column 'read'"):
        read_table(workbook(tmp_path / "a.xlsx", [["x", "y"], [1, 2]]), ["read"])
    with pytest.raises(UserError, match="a header but no rows"):
        read_table(workbook(tmp_path / "a.xlsx", [["x", "y"]]))


def test_an_archive_that_is_no_workbook_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "<empty/>")
    with pytest.raises(UserError, match="cannot be read as an Excel workbook"):
        read_table(tmp_path / "a.xlsx")


def test_the_limit_on_size_holds_for_the_unpacked_content(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 1000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 1000))
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", " " * 4000)
    for name in ("a.csv.gz", "a.xlsx"):
        with pytest.raises(UserError, match="when unpacked"):
            read_table(tmp_path / name)
