"""Draws docs/report.png, the top of the report on a stored run: `python -m benchmarks.report_picture`."""

import io
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.browser import browser
from gene_nas import write_report

_RUN, _PICTURE = Path("results/paper/default"), Path("docs/report.png")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, browser() as tab:
        page = Path(scratch, "report.html")
        write_report(_RUN, page)
        tab.open(page, width=1280)
        height = tab.value("Math.round(document.querySelector('.grid').getBoundingClientRect().bottom) + 16")
        picture = Image.open(io.BytesIO(tab.screenshot(height)))
    picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        _PICTURE, optimize=True
    )


if __name__ == "__main__":
    main()
