"""A cell as an SVG picture. The nodes stand in a row, and the longer edges arch above and below them in turn."""

from search_spaces.nas_bench_101.cell import Cell

# A label and a colour. A page may set the variables to suit its theme.
_LOOKS = {
    "i": ("in", "inherit"),
    "1": ("1&#215;1", "var(--green, #0a8060)"),
    "3": ("3&#215;3", "var(--blue, #1769aa)"),
    "m": ("pool", "var(--purple, #9a4fa8)"),
    "o": ("out", "inherit"),
}
_MIDDLE, _RADIUS, _RISE = 110, 20, 17


def draw_cell(cell: Cell) -> str:
    """Return an `<svg>` element with a circle for each node, and an arrow for each edge."""
    places = [30 + 390 * node // cell.output for node in range(cell.output + 1)]
    parts = [_edge(source, target, places) for source, target in cell.edges]
    for x, letter in zip(places, f"i{cell.operations}o", strict=True):
        label, colour = _LOOKS[letter]
        parts.append(
            f'<g style="color: {colour}"><circle cx="{x}" cy="{_MIDDLE}" r="{_RADIUS}" fill="none" '
            f'stroke="currentColor"/><text x="{x}" y="{_MIDDLE + 5}">{label}</text></g>'
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 450 220" role="img" aria-label="The cell {cell}" '
        f'font-size="14" text-anchor="middle" fill="currentColor">{"".join(parts)}</svg>'
    )


def _edge(source: int, target: int, places: list[int]) -> str:
    start, end = places[source], places[target]
    if target == source + 1:
        path, tip, angle = f"M{start + _RADIUS} {_MIDDLE}H{end - _RADIUS}", (end - _RADIUS, _MIDDLE), 0
    else:
        side = 1 if source % 2 else -1
        y = _MIDDLE + side * _RADIUS
        peak = y + side * _RISE * (target - source)
        path, tip, angle = f"M{start} {y}C{start} {peak} {end} {peak} {end} {y}", (end, y), -90 * side
    return (
        f'<g class="edge" data-edge="{source}_{target}"><path d="{path}" fill="none" stroke="currentColor"/>'
        f'<polygon points="0,0 -8,-4 -8,4" transform="translate({tip[0]} {tip[1]}) rotate({angle})"/></g>'
    )
