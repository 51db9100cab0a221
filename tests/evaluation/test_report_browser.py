import pytest

from benchmarks.browser import CHROMIUM, browser
from gene_nas import write_report
from tests.evaluation.runs import HOSTILE, trial, write_run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")]


@pytest.fixture(scope="module")
def tab():
    with browser() as tab:
        yield tab


@pytest.fixture
def show(tab, tmp_path):
    """Opens the runs' report. By the end of the test it must have requested nothing else, and met no error."""
    page = tmp_path / "page.html"

    def show(*runs, width=1280):
        write_report(runs, page)
        tab.open(page, width)

    yield show
    requests = [e["params"]["request"]["url"] for e in tab.events if e["method"] == "Network.requestWillBeSent"]
    assert requests == [page.as_uri()]
    assert [e for e in tab.events if e["method"] in ("Log.entryAdded", "Runtime.exceptionThrown")] == []


def test_clicks_sort_every_row_by_its_value(tab, show, tmp_path):
    lines = [trial(i, 8 + i / 8, parameters=(20 - i) ** 3) for i in range(20)]
    show(write_run(tmp_path / "run", [*lines, trial(20, status="failed", reason="no", parameters=None)]))
    titles = tab.texts(".ranking th")

    def click(title):
        tab.click(f".ranking th:nth-child({titles.index(title) + 1}) button")
        return cells()

    def cells():
        return list(map(int, tab.texts(".ranking td:nth-child(3)")))

    assert cells() == [*range(15)]
    assert click("Parameters") == [*range(19, 4, -1)]
    tab.click(".ranking .controls button")
    assert click("Parameters") == [*range(20), 20]
    assert click("Gene") == [*range(20), 20]
    assert click("Gene") == [*range(19, -1, -1), 20]
    assert tab.texts(".ranking [aria-sort=descending]") == ["Gene"]
    assert tab.texts(".ranking .first td:nth-child(3)") == ["0"]
    tab.click(".ranking input")
    tab.call("Input.insertText", text="FAILED")
    assert cells() == [20]


def test_names_and_errors_stay_text_and_fit_a_phone(tab, show, tmp_path):
    curve = tuple({"step": step, "batch_loss": 1.0, "u_sgd": 0.1} for step in (1, 2))
    names = [*HOSTILE, "w" * 300]
    lines = [trial(i, 1.0 + i, arch=name, curve=curve) for i, name in enumerate(names)]
    lines += [trial(10 + i, status="failed", arch=name, reason=name) for i, name in enumerate(names)]
    first, second = (write_run(tmp_path / f"<u> '{seed}", lines, space=HOSTILE[1], seed=seed) for seed in (0, 1))
    show(first, second, width=360)
    assert tab.texts("#run-1 h1") == [f"Selected: model {names[0]}"]
    assert tab.texts("#run-1 .ranking td:nth-child(3)") == names * 2
    assert tab.texts("#run-1 .failures td:nth-child(2)") == names
    assert tab.texts("#run-1 .legend li")[-len(names) :] == [f"model {name}" for name in names]
    assert tab.texts("summary") == [str(first), str(second)]
    assert tab.texts("img, u") == []
    assert tab.value("document.title") == "Gene NAS: 2 runs"
    assert tab.value("document.documentElement.scrollWidth") == 360
    tab.click("a[href='#run-2']")
    assert tab.value("document.querySelector('#run-2').checkVisibility()")
