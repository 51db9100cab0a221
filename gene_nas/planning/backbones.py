"""Opening the backbones of a space that has some: those that the user names, a run's, or the space's own."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from gene_nas.errors import UserError
from gene_nas.planning.data import DataSource
from gene_nas.planning.flags import STORED, Flags
from gene_nas.planning.spaces import SpaceSource, find_space
from gene_nas.planning.user_code import blamed, load_object, names_code
from gene_nas.tasks.seeding import seeded
from search_spaces import NetworkShape, Space, TaskShape, UnavailableError

_logger = logging.getLogger(__name__)


def with_backbones(flags: Flags, space: SpaceSource, data: DataSource, stored: Sequence[str] = ()) -> SpaceSource:
    """Return the space with its backbones opened. Where no flag asked for it, its fallback may take its place."""
    defaults = space.traits.default_backbones
    if not defaults:
        return space
    if not (data.has_images or data.has_columns):
        raise UserError(f"the space {space.name} takes image files, arrays of images, or a table with a column of text")
    kind = "images" if data.has_images else "text"
    if "backbones" in flags:
        space = _with_given(space, _pinned_like(flags.get("backbones"), stored), kind)
        flags.rename("backbones", space.traits.backbones)
    elif stored:
        space = _with_all(space, stored, kind)
    else:
        space = _with_defaults(flags, space, defaults[kind], kind)
    flags.choose("backbones", space.traits.backbones, STORED if stored else f"the space's, for {kind}")
    return space


def _split(text: str) -> tuple[str, str | None]:
    """Return the name and the revision in `NAME@REVISION`. A folder goes by its absolute path."""
    name, _, revision = text.rpartition("@")
    if not name or os.sep in revision or Path(text).expanduser().exists():
        name, revision = text, ""
    path = Path(name).expanduser()
    if path.is_dir() or (name.startswith((".", "~")) and not names_code(name)):
        name = str(path.resolve())
    return name, revision or None


def _pinned_like(given: Any, stored: Sequence[str]) -> list[str]:
    """Return the given names. One without a revision gets that of a stored run, so that a resume keeps its weights."""
    names = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not names or not all(isinstance(name, str | os.PathLike) and str(name).strip() for name in names):
        raise UserError("`backbones` takes names on the Hugging Face hub, folders, or file.py:name")
    pinned = {(_split(each)[0], None): each for each in stored}
    return [pinned.get(_split(str(name)), str(name)) for name in names]  # type: ignore[arg-type]


def _with_one(space: SpaceSource, text: str, kind: str) -> SpaceSource:
    name, revision = _split(text)
    module = load_backbone(name) if names_code(name) else None
    try:
        opened = space.definition.with_backbone(name, revision, kind, module)
    except UnavailableError as error:
        raise UserError(f"the backbone {name} cannot be used: {error}") from error
    return replace(space, definition=opened, holds_own_modules=space.holds_own_modules or module is not None)


def _with_all(space: SpaceSource, names: Sequence[str], kind: str) -> SpaceSource:
    for name in names:
        space = _with_one(space, name, kind)
    return space


def _with_given(space: SpaceSource, names: Sequence[str], kind: str) -> SpaceSource:
    """Open the user's backbones, and build a network of each, so that a mistake shows before anything is written."""
    space = _with_all(space, names, kind)
    for name in space.traits.backbones:
        _require_buildable(space.bind(TaskShape((3, 224, 224) if kind == "images" else (), 2)), _split(name)[0])
    return space


def _require_buildable(space: Space, name: str) -> None:
    try:
        with seeded(0):
            space.build(space.canonical({"backbone": name}), NetworkShape(classes=2))
    except Exception as error:  # someone else's network can raise anything
        cause = error if isinstance(error, UnavailableError) else f"{type(error).__name__}: {error}"
        raise UserError(f"the backbone {name} cannot be used: {cause}") from error


def _with_defaults(flags: Flags, space: SpaceSource, names: Sequence[str], kind: str) -> SpaceSource:
    """Open the defaults up to the first that cannot be had, so that a missing network is waited for only once."""
    for place, name in enumerate(names):
        try:
            space = _with_one(space, name, kind)
        except UserError as error:
            if place:
                _logger.warning("The search goes on with %d of its %d backbones, since %s.", place, len(names), error)
                return space
            fallback = space.traits.fallback
            if "space" in flags or kind == "text" or fallback is None:
                raise
            _logger.warning("The search goes on with the space %s, from scratch, since %s.", fallback, error)
            return find_space(flags.choose("space", fallback, "the pretrained weights cannot be had"))
    return space


def load_backbone(name: str) -> nn.Module:
    """Return the module that `file.py:name` stands for, which may also be a function that returns it."""
    value = load_object(name, "backbone", _looks_like_backbone)
    if callable(value) and not isinstance(value, nn.Module):
        with blamed(f"{name}, called with no arguments to give a backbone,"), seeded(0):
            value = value()
    if not isinstance(value, nn.Module):
        raise UserError(f"the backbone {name} is a {type(value).__name__}: give a trained nn.Module")
    return value


def _looks_like_backbone(value: Any, module: ModuleType) -> bool:
    return isinstance(value, nn.Module)
