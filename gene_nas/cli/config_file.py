"""`--config FILE.toml`, which holds any flags of a command."""

import functools
import inspect
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from gene_nas.errors import UserError


def _read(context: Context, path: Path | None) -> None:
    """Make the file's values the command's defaults, so that a flag on the command line wins.

    The file may have a table for each command, whose values join those at its top.
    """
    if path is None:
        return
    try:
        document = tomllib.loads(path.expanduser().read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not a TOML file: {error}") from error
    commands = getattr(context.find_root().command, "commands", {})
    tables = {
        name: document.pop(name) for name in list(document) if name in commands and isinstance(document[name], dict)
    }
    switches = {
        _as_flag(flag): (each, flag in each.secondary_opts)
        for each in context.command.params
        for flag in (*each.opts, *each.secondary_opts)
    }
    anywhere = {
        flag for command in commands.values() for each in command.params for flag in (*each.opts, *each.secondary_opts)
    }
    own, defaults = tables.get(context.info_name or "", {}), {}
    for key, value in (document | own).items():
        flag = _as_flag(key)
        if flag in switches and flag != "--config":
            parameter, is_negative = switches[flag]
            if isinstance(value, dict | list) and not parameter.multiple:
                raise UserError(f"{key} in {path} takes one value, not a {type(value).__name__}")
            defaults[parameter.name] = not value if is_negative else _as_typed(value, parameter.multiple)
        elif key in own or not (tables and flag in anywhere):
            hint = ". Put the flags of each command under its name, as in [search]" if flag in anywhere else ""
            raise UserError(f"{path} has {key!r}, which is no flag of `gene-nas {context.info_name}`{hint}")
    context.default_map = defaults


def _as_flag(name: str) -> str:
    return f"--{name.lower().replace('_', '-').lstrip('-')}"


def _as_typed(value: Any, is_repeated: bool) -> Any:
    """Return a value as the command line would have it, so that both are checked alike."""
    if not is_repeated:
        return value if isinstance(value, bool) else str(value)
    if isinstance(value, dict):
        return [f"{name}={each}" for name, each in value.items()]
    return [str(each) for each in value] if isinstance(value, list) else [str(value)]


_Config = Annotated[
    Path | None,
    Option(metavar="FILE.toml", is_eager=True, callback=_read, help="Take flags from this file, as in samples = 20."),
]


def with_config(command: Callable[..., None]) -> Callable[..., None]:
    """Return the command with the flag `--config`."""

    @functools.wraps(command)
    def configured(*, config: Path | None = None, **flags: Any) -> None:
        command(**flags)

    flag = inspect.Parameter("config", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_Config)
    configured.__signature__ = inspect.Signature([*inspect.signature(command).parameters.values(), flag])  # type: ignore[attr-defined]
    configured.__annotations__ = command.__annotations__ | {"config": _Config}
    return configured
