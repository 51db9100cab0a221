"""A hook for MkDocs, which gives the site the repository's own layout, so that one link serves both."""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]


def on_files(files: Files, config: Any) -> Files:
    """Return the theme's files, the README as the home page, `docs/`, and every file that those link to."""
    site = Files([file for file in files if file.src_dir != config.docs_dir])
    waiting = ["README.md", *(f"docs/{file.src_uri}" for file in files if file.src_dir == config.docs_dir)]
    while waiting:
        path = waiting.pop()
        if path in site.src_uris or not (ROOT / path).is_file():  # the strict build reports a link to a missing file
            continue
        site.append(File(path, str(ROOT), config.site_dir, config.use_directory_urls))
        if path.endswith(".md"):
            links = re.findall(r"\]\((?!http)([^)#]+)", (ROOT / path).read_text(encoding="utf-8"))
            waiting += (posixpath.normpath(posixpath.join(posixpath.dirname(path), link)) for link in links)
    return site
