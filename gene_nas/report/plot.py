"""The report's charts: matplotlib draws them as SVG, and the page's style sheet colours them."""

import io
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

_INCHES = (440 / 72, 300 / 72)  # a unit of the SVG is a point
_AXES_BOX = (0.165, 0.155, 0.8, 0.81)  # left, bottom, width and height, as shares of the figure
_STYLE = {
    "svg.fonttype": "none",  # text stays text
    "font.size": 14,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.xmargin": 0.06,
    "axes.ymargin": 0.06,
    "xtick.bottom": False,
    "ytick.left": False,
}
_LOGARITHMIC_RATIO = 100
_TRACE_POINTS = 200
_MOST_NAMED = 300  # dots of a series. The others become one bitmap, whose size does not grow with their number
_BITMAP_BLUE, _BITMAP_GREY = "#3c8ccd", "#838d9c"  # the style sheet cannot colour a bitmap: these suit light and dark


class Point(NamedTuple):
    """A place in a chart, and the name that its dot shows when pointed at."""

    x: float
    y: float
    name: str = ""


class Series(NamedTuple):
    """Points that share a colour and an entry of the legend. `style` is a class of the style sheet."""

    label: str
    style: str
    points: Sequence[Point]
    dots: bool = True
    line: bool = False


class AxisScale(NamedTuple):
    """The title of an axis, and whether it shows logarithms. Matplotlib's own log scale overflows on huge scores."""

    title: str
    is_logarithmic: bool

    def places(self, values: Sequence[float]) -> np.ndarray:
        """Return the coordinates at which matplotlib is to draw `values`."""
        array = np.array(values, dtype=float)
        return np.log10(array) if self.is_logarithmic else array

    def value(self, place: float) -> float:
        """Return the value at a coordinate."""
        return 10.0 ** min(float(place), sys.float_info.max_10_exp) if self.is_logarithmic else float(place)


@dataclass
class Chart:
    """A chart of the page, as `chart` makes it. Earlier series are drawn on top of later ones."""

    title: str
    caption: str
    series: list[Series]
    x: AxisScale
    y: AxisScale
    figure: "Figure"

    def trace(self, function: Callable[[float], float]) -> list[Point]:
        """Return points along the part of the graph of `function` that lies within the axes."""
        (axes,) = self.figure.axes
        low, high = map(self.y.value, axes.get_ylim())
        xs = map(self.x.value, np.linspace(*axes.get_xlim(), _TRACE_POINTS))
        return [Point(x, function(x)) for x in xs if low <= function(x) <= high]

    def svg(self) -> str:
        """Return the chart as an `<svg>` element for the page, with all text escaped."""
        with _style():
            for line in list(self.figure.axes[0].lines):
                line.remove()
            for number, series in reversed(list(enumerate(self.series))):
                self._draw(series, number)
            self.figure.savefig(drawing := io.BytesIO(), format="svg", dpi=144)
        root = ElementTree.fromstring(drawing.getvalue())
        groups = _strip(root)
        for name, title in (("x-title", self.x.title), ("y-title", self.y.title)):
            groups[name][0].text = title  # only now, so that matplotlib never interprets a user's text
        for name in ("x-axis", "y-axis"):
            groups[name].set("class", "axes")
        for name in ("left", "bottom"):
            groups[name].set("class", "frame")
        for number, series in enumerate(self.series):
            _name_series(series, groups.get(f"line-{number}"), groups.get(f"dots-{number}"))
        page = ElementTree.Element("svg", {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": self.title})
        page.append(groups["plot"])
        return ElementTree.tostring(page, encoding="unicode")

    def _draw(self, series: Series, number: int) -> None:
        (axes,) = self.figure.axes
        xs, ys = self.x.places([p.x for p in series.points]), self.y.places([p.y for p in series.points])
        if series.line:
            axes.plot(xs, ys, gid=f"line-{number}", clip_on=False)
        elif series.dots and len(xs) > _MOST_NAMED:
            colour = _BITMAP_BLUE if series.style == "other" else _BITMAP_GREY
            axes.plot(xs[_MOST_NAMED:], ys[_MOST_NAMED:], "o", color=colour, alpha=0.4, ms=3, mew=0, rasterized=True)
        if series.dots:
            axes.plot(xs[:_MOST_NAMED], ys[:_MOST_NAMED], "o", gid=f"dots-{number}", clip_on=False)


def chart(title: str, caption: str, x: str, y: str, series: Sequence[Series], from_zero: bool = False) -> Chart:
    """Make a chart whose axes, titled `x` and `y`, hold every point of `series`. There must be at least one point.

    An axis is logarithmic if its values are positive and span two powers of ten. With `from_zero`, the horizontal
    one is linear and starts at 0.

    >>> drawn = chart("Loss", "", "Step", "Loss", [Series("cell 7", "best", [Point(1, 900.0), Point(9, 2.5)])])
    >>> drawn.y.title, drawn.svg().count("<title>cell 7</title>")
    ('Loss, log scale', 2)
    """
    from matplotlib.figure import Figure

    with _style():
        figure = Figure(figsize=_INCHES)
        axes = figure.add_axes(_AXES_BOX, gid="plot")
        axes.patch.set_visible(False)
        axes.yaxis.set_label_coords(-0.17, 0.5)
        for side in ("left", "bottom"):
            axes.spines[side].set_gid(side)
        points = [point for each in series for point in each.points]
        horizontal, x_range = _set_up(axes.xaxis, "x", x, [point.x for point in points], from_zero)
        vertical, y_range = _set_up(axes.yaxis, "y", y, [point.y for point in points], from_zero=False)
        axes.update_datalim(np.column_stack([x_range, y_range]))
        axes.autoscale_view()
        axes.set_xlim(left=0 if from_zero else None)
        axes.set_autoscale_on(False)
    return Chart(title, caption, [each for each in series if each.points], horizontal, vertical, figure)


def _style() -> AbstractContextManager[None]:
    """Use the report's style, whatever the user's matplotlibrc says."""
    from matplotlib import style

    return style.context(_STYLE, after_reset=True)


def _set_up(
    axis: "Axis", name: str, title: str, values: Sequence[float], from_zero: bool
) -> tuple[AxisScale, np.ndarray]:
    """Choose the scale and ticks of an axis. Return the scale, and the range of coordinates to be shown."""
    from matplotlib.ticker import MaxNLocator

    low, high = 0 if from_zero else min(values), max(values)
    if math.isclose(low, high):  # no label could show a difference of rounding
        low = high
    is_logarithmic = low > 0 and high > _LOGARITHMIC_RATIO * low
    scale = AxisScale(f"{title}, log scale" if is_logarithmic else title, is_logarithmic)
    are_whole = is_logarithmic or all(isinstance(value, int) for value in values)
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=are_whole))
    axis.set_major_formatter(lambda place, _: _short(scale.value(place)))
    axis.set_gid(f"{name}-axis")
    axis.set_label_text(name, gid=f"{name}-title")
    return scale, scale.places([low, high])


def _short(value: float) -> str:
    """Write a number in few characters.

    >>> [_short(value) for value in (0.1 + 0.2, 1500, 250_000, 3e6, 2e66)]
    ['0.3', '1500', '250k', '3M', '2e66']
    """
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1e12:
            return f"{value / size:.11g}{suffix}"
    return f"{value:z.11g}".replace("e+", "e")


def _strip(root: ElementTree.Element) -> dict[str, ElementTree.Element]:
    """Remove namespaces, colours and ids, which would clash on a page. Return the elements by the ids they had."""
    by_id = {}
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
        by_id[element.attrib.pop("id", "")] = element
        element.attrib.pop("clip-path", None)
        element.tail = None
        if element.tag != "text":
            element.attrib.pop("style", None)
            element.text = None
    return by_id


def _name_series(series: Series, line: ElementTree.Element | None, dots: ElementTree.Element | None) -> None:
    """Give the drawn line and dots of a series their class and tooltips."""
    if line is not None:
        line.set("class", f"series {series.style}")
        ElementTree.SubElement(line, "title").text = series.label
    if dots is not None:
        markers = list(dots.iter("use"))
        dots.clear()
        dots.set("class", f"series {series.style}")
        radius = 2.5 if series.line or len(series.points) > _MOST_NAMED else 4.5
        if series.style == "best":
            radius = 7
        for marker, point in zip(markers, series.points[:_MOST_NAMED], strict=True):
            x, y = (f"{float(marker.attrib[name]):.1f}" for name in "xy")
            dot = ElementTree.SubElement(dots, "circle", cx=x, cy=y, r=str(radius))
            ElementTree.SubElement(dot, "title").text = point.name or series.label
