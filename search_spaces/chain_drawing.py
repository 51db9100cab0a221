"""A chain of blocks as an SVG picture: a box for each, from the image at the top to the classifier at the bottom."""

from collections.abc import Sequence
from html import escape

from search_spaces.units import Block

_ROW, _BOX = 32, 24  # heights
_COLOURS = {1: "var(--green, #0a8060)", 3: "var(--blue, #1769aa)", 5: "var(--purple, #9a4fa8)"}  # by kernel


def draw_chain(arch: str, blocks: Sequence[Block]) -> str:
    """Return an `<svg>` element. A residual block has an arc around it."""
    parts = []
    for place, block in enumerate(blocks):
        top, kernel = _ROW * place + _ROW - _BOX, max(unit.kernel for unit in block.units)
        arc = f'<path d="M225 {top - 4}H405q12 16 0 {_ROW - 2}H225" fill="none" stroke="currentColor"/>'
        parts.append(
            f'<path d="M225 {top - _ROW + _BOX}V{top}" stroke="currentColor"/>'
            f'<g class="block" style="color: {_COLOURS.get(kernel, "inherit")}">'
            f'<rect x="55" y="{top}" width="340" height="{_BOX}" rx="5" fill="none" stroke="currentColor"/>'
            f'<text x="225" y="{top + 17}">{_label(block, kernel)}</text>{arc if block.residual else ""}</g>'
        )
    bottom = _ROW * len(blocks)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 450 {bottom + _ROW}" role="img" '
        f'aria-label="The network {escape(arch)}" font-size="14" text-anchor="middle" fill="currentColor">'
        f'{"".join(parts)}<path d="M225 {bottom}v8" stroke="currentColor"/>'
        f'<text x="225" y="{bottom + 23}">average, classifier</text></svg>'
    )


def _label(block: Block, kernel: int) -> str:
    first, last = block.units[0], block.units[-1]
    kind = f"conv {kernel}&#215;{kernel}"
    if any(unit.groups > 1 for unit in block.units):
        kind = f"depthwise {kernel}&#215;{kernel} at &#215;{first.outputs // first.inputs}"
    stride = max(unit.stride for unit in block.units)
    return f"{kind}, {last.outputs} channels" + (f", stride {stride}" if stride > 1 else "")
