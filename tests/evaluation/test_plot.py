"""The SVG of a chart, read as a browser would."""

from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from gene_nas.report.plot import Point, Series, chart

pytestmark = pytest.mark.filterwarnings("error")


def drawn(points, x="x", **options):
    return ElementTree.fromstring(chart("Title", "", x, "y", [Series("all", "other", points)], **options).svg())


@pytest.mark.parametrize(
    "values",
    [
        [0.0], [3], [1, 2], [-2.5, 0.3], [0.1 + 0.2, 0.3], [2.00001, 2.00004], [70_000, 1_500_000], [1e-3, 0.5, 40.0],
        [-1e200, 1e200], [1e-200, 1e200], [1.0, 1e300], [-0.3, 0.6], [10**30, 10**31],
    ],
)  # fmt: skip
def test_the_axes_hold_every_dot_and_their_labels_are_true(values):
    svg = drawn([Point(value, 1.0) for value in values])
    *ticks, title = svg.find(".//g[@class='axes']").iter("text")
    scaled = np.log10 if "log scale" in title.text else np.array
    labels = [float(tick.text.replace("k", "e3").replace("M", "e6").replace("G", "e9")) for tick in ticks]
    assert 2 <= len(set(labels)) == len(labels) <= 7
    assert all(len(tick.text) <= 8 for tick in ticks)
    places, labels = [float(tick.get("x")) for tick in ticks], scaled(labels)
    shares = (scaled([*map(float, values)]) - labels[0]) / (labels[-1] - labels[0])
    dots = [float(dot.get("cx")) for dot in svg.iter("circle")]
    assert dots == pytest.approx(places[0] + shares * (places[-1] - places[0]), abs=0.1)
    assert all(72 < dot < 425 for dot in dots)


def test_text_stays_text_whatever_matplotlib_is_set_to():
    text = r"$\nonsense$ <script>&amp; 損失"
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        svg = drawn([Point(1, 2, text), Point(2, 1)], x=text)
    assert [dot.findtext("title") for dot in svg.iter("circle")] == [text, "all"]
    assert text in [each.text for each in svg.iter("text")]
    assert {each.tag for each in svg.iter()} == {"svg", "g", "path", "text", "circle", "title"}


def test_a_chart_of_very_many_points_stays_small():
    svg = drawn([Point(x, y, "a name") for x, y in np.random.default_rng(0).random((150_000, 2)).tolist()])
    assert len(list(svg.iter("circle"))) == 300
    assert svg.find(".//image").get("href").startswith("data:image/png")
    assert len(ElementTree.tostring(svg)) < 1_000_000
