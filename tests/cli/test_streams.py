import io
import sys

import pytest

from gene_nas.cli.streams import write_any_text


@pytest.mark.parametrize(("is_terminal", "expected"), [(False, "Łódź".encode()), (True, b"\\u0141\xf3d\\u017a")])
def test_a_name_outside_the_code_page_is_printed(monkeypatch, is_terminal, expected):
    class Target(io.BytesIO):
        def isatty(self):
            return is_terminal

    stream = io.TextIOWrapper(Target(), "cp1252")
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    write_any_text()
    print("Łódź", end="", flush=True)
    assert stream.buffer.getvalue() == expected
