"""The flags that a command takes from the spec, and their sections in `--help`."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from gene_nas.spec.flags import Option

Command = Callable[..., None]

_MAIN = "Main options"
_OTHER = "Other options"
_TYPED_AS: dict[type, Any] = {tuple: Path, dict: list[str]}


def with_flags(options: Iterable[Option], main: Iterable[str] = ()) -> Callable[[Command], Command]:
    """Give a command's `**flags` a flag for each of the spec's options that it does not declare itself.

    One that is not given arrives as None. Those named in `main` open the command's help, in that order.
    """

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        by_name = {option.name: option for option in options}
        for parameter in own:
            by_name.pop(parameter.name, None)
        added = [_parameter(by_name[name], _MAIN) for name in main]
        added += [_parameter(option, option.section) for name, option in by_name.items() if name not in main]

        @wraps(command)
        def flagged(**flags: Any) -> None:
            for option in by_name.values():
                if option.kind is dict:
                    flags[option.name] = _entries(option, flags[option.name])
            command(**flags)

        flagged.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        flagged.__annotations__ = command.__annotations__ | {each.name: each.annotation for each in added}
        return flagged

    return decorate


def _parameter(option: Option, section: str) -> inspect.Parameter:
    flag = option.flag
    declaration = f"--{option.key}"
    if option.kind is bool and not option.key.startswith("no-"):
        declaration += f"/--no-{option.key}"
    described = typer.Option(
        declaration,
        metavar=flag.metavar or "|".join(flag.choices) or None,
        help=f"{flag.help} [default: {flag.default}]" if flag.default else flag.help,
        callback=lambda value: option.spelled(value),
        rich_help_panel=section,
    )
    kind = list[str] if flag.repeats else _TYPED_AS.get(option.kind, option.kind)
    annotation = Annotated[kind | None, described]  # type: ignore[valid-type]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _entries(option: Option, texts: list[str] | None) -> Mapping[str, Any] | None:
    """Read each `NAME=VALUE` of a flag that can be repeated."""
    assert option.flag.entry
    return dict(map(option.flag.entry, texts or ())) or None


class SectionedCommand(TyperCommand):
    """A command whose help lists its flags under their sections, the main ones first."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], _MAIN: []}
        others = []
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            section = getattr(parameter, "rich_help_panel", None)
            if parameter.param_type_name == "argument":
                section = "Arguments"
            if record and section:
                sections.setdefault(section, []).append(record)
            elif record:
                others.append(record)
        has_sections = len(sections) > 2
        sections[_OTHER if has_sections else "Options"] = others
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
