"""A cell as an SVG picture. The four nodes stand in a row, and the three longer edges arch around them."""

from search_spaces.nb201.cell import Cell

# Of each edge: its path, the place of its label, and the place and the angle of its arrow's tip.
_ROUTES = {
    "0_1": ("M50 130H135", (92, 120), (141, 130), 0),
    "1_2": ("M180 130H265", (222, 120), (271, 130), 0),
    "2_3": ("M310 130H395", (352, 120), (401, 130), 0),
    "0_2": ("M44 116Q160 30 271 113", (160, 63), (276, 117), 37),
    "1_3": ("M174 144Q290 230 401 147", (290, 207), (406, 143), -37),
    "0_3": ("M35 111C70 -4 380 -4 412 105", (225, 15), (414, 112), 74),
}
# A label and a colour. A page may set the variables to suit its theme.
_LOOKS = {
    "none": ("none", "var(--grey, #8e98a5)"),
    "skip_connect": ("skip", "inherit"),
    "nor_conv_1x1": ("conv 1&#215;1", "var(--green, #0a8060)"),
    "nor_conv_3x3": ("conv 3&#215;3", "var(--blue, #1769aa)"),
    "avg_pool_3x3": ("pool 3&#215;3", "var(--purple, #9a4fa8)"),
}


def draw_cell(cell: Cell) -> str:
    """Return an `<svg>` element with an arrow for each edge. One that does not reach the output is faint."""
    parts = [
        _edge(edge.name, edge.operation, is_unused=edge.operation != "none" and edge not in cell.live_edges)
        for edge in cell.edges
    ]
    for place, name in enumerate(("in", "1", "2", "out")):
        x = 30 + 130 * place
        parts.append(f'<circle cx="{x}" cy="130" r="19" fill="none" stroke="currentColor" opacity=".6"/>')
        parts.append(f'<text x="{x}" y="135">{name}</text>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 450 215" role="img" aria-label="The cell {cell}" '
        f'font-size="14" text-anchor="middle" fill="currentColor">{"".join(parts)}</svg>'
    )


def _edge(name: str, operation: str, is_unused: bool) -> str:
    (path, (x, y), (tip_x, tip_y), angle), (label, colour) = _ROUTES[name], _LOOKS[operation]
    stroke = 'stroke-dasharray="2 5"' if operation == "none" else 'stroke-width="2.2"'
    parts = [f'<path d="{path}" fill="none" stroke="currentColor" {stroke}/>', f'<text x="{x}" y="{y}">{label}</text>']
    if operation != "none":
        parts.append(f'<polygon points="0,0 -10,-5 -10,5" transform="translate({tip_x} {tip_y}) rotate({angle})"/>')
    if is_unused:
        parts.append(f'<text x="{x}" y="{y - 16 if y > 200 else y + 28}">(unused)</text>')
    look = f'style="color: {colour}" opacity="{0.5 if is_unused else 1}"'
    return f'<g class="edge {operation}" data-edge="{name}" {look}>{"".join(parts)}</g>'
