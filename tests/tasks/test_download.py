import hashlib
import random
from http.server import SimpleHTTPRequestHandler

import pytest

from gene_nas.errors import UserError
from gene_nas.tasks import download
from gene_nas.tasks.download import cache_dir, fetch

BLOCK = 2**16
CONTENT = random.Random(0).randbytes(6 * BLOCK)


@pytest.fixture
def get(server, monkeypatch):
    """Fetch from paths of a loopback server that misbehave as they are named. `get.asked` logs each path and offset."""

    def respond(handler):
        path, start = handler.path[1:], int(handler.headers.get("Range", "bytes=0-")[6:-1])
        get.asked.append((path, start))
        if path == "missing" or path == "down" or (path == "busy" and len(get.asked) < 3):
            return handler.send_error(404 if path == "missing" else 503)
        if start >= len(CONTENT):
            return handler.send_error(416)
        start = 0 if path.startswith("no-ranges") else start
        body = (CONTENT[::-1] if path == "wrong" else CONTENT)[start:]
        handler.send_response(206 if start else 200)
        handler.send_header("Content-Length", len(body))
        handler.end_headers()
        handler.wfile.write(body[:BLOCK] if path.endswith("breaks") else body)

    def get(*paths):
        urls = [f"{server[1]}/{path}" for path in paths]
        return fetch(urls, f"sha256:{hashlib.sha256(CONTENT).hexdigest()}", "file", "Advice").read_bytes()

    monkeypatch.setattr(SimpleHTTPRequestHandler, "do_GET", respond)
    monkeypatch.setattr(download, "_PAUSES", (0, 0))
    get.asked = []
    return get


def test_a_download_shows_its_progress_and_happens_once(get, capsys):
    assert get("good") == get("good") == CONTENT
    assert get.asked == [("good", 0)]
    shown = capsys.readouterr()
    assert (shown.out, "393.2/393.2 kB" in shown.err) == ("", True)


def test_a_connection_that_keeps_breaking_goes_on_where_it_broke(get):
    assert get("breaks") == CONTENT
    assert get.asked == [("breaks", start) for start in range(0, len(CONTENT), BLOCK)]


def test_a_busy_server_is_asked_again(get):
    assert get("busy") == CONTENT


@pytest.mark.parametrize("first", ["missing", "down", "wrong", "breaks"])
def test_a_mirror_takes_over(get, first):
    assert get(first, "good") == CONTENT
    assert get.asked == [(first, 0), ("good", BLOCK if first == "breaks" else 0)]


def test_a_failure_names_each_address_and_the_next_call_asks_for_the_rest(get):
    with pytest.raises(UserError, match=r"could not download file: .*missing, 404.*down, 503.*breaks, .*Advice"):
        get("missing", "down", "no-ranges-breaks")
    assert get.asked.count(("missing", 0)) == 1
    assert not (cache_dir() / "file").exists()
    assert (get("good"), get.asked[-1]) == (CONTENT, ("good", BLOCK))


@pytest.mark.parametrize("path", ["good", "no-ranges"])
@pytest.mark.parametrize("left", [b"junk", CONTENT[:99], CONTENT, CONTENT + b"junk"], ids=len)
def test_whatever_an_earlier_download_left_the_file_is_right(get, path, left):
    cache_dir().mkdir()
    for name in ("file", "file.part"):
        (cache_dir() / name).write_bytes(left if name == "file.part" else b"damaged")
    assert get(path) == CONTENT
    assert not (cache_dir() / "file.part").exists()
