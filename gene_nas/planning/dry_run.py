"""A spec as TOML under the flags' names, which `--dry-run` prints and `--config` reads back."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from gene_nas.planning.flags import Flags
from gene_nas.spec.flags import Facts, Option, Part, options_of

_COMMENT_COLUMN = 32
PREAMBLE = "# As a --config file, each line fixes its value. Delete those that should follow other flags.\n"


def flag_values(*parts: Part) -> dict[str, Any]:
    """Return the value of each flag of these parts, by its Python name."""
    values = {}
    for part in parts:
        for name, option in options_of(type(part)).items():
            values[name] = getattr(part, option.field)
    return values


def spec_toml(values: Mapping[str, Any], flags: Flags, facts: Facts) -> str:
    """Return a line for each of the command's flags among `values`, under its part's heading.

    A flag that must not be given if the spec is to stay the same is only a comment.
    """
    sections: dict[str, list[str]] = {}
    for name, option in flags.options.items():
        if name in values:
            sections.setdefault(option.section, []).append(_line(option, values[name], flags, facts))
    return "\n".join(f"# {heading}\n" + "".join(f"{line}\n" for line in lines) for heading, lines in sections.items())


def _line(option: Option, value: Any, flags: Flags, facts: Facts) -> str:
    if obstacle := option.obstacle(facts):
        return f"# {option.key} does not apply, since {_with_flags(obstacle)}"
    if value is None or value == {}:
        return f"# {option.key} is not set"
    setting = f"{option.key} = {toml_value(value)}"
    if option.name in flags.left_open:
        return commented(f"# {setting}", flags.left_open[option.name])
    return commented(setting, flags.origin(option.name))


def _with_flags(text: str) -> str:
    """Turn the arguments that a text names, as `probe_size`, into their flags."""
    return re.sub(r"`(\w+)`", lambda name: f"--{name[1].replace('_', '-')}", text)


def commented(setting: str, comment: str) -> str:
    return f"{setting.ljust(_COMMENT_COLUMN - 2)}  # {comment}"


def toml_value(value: Any) -> str:
    """Return a value in TOML, whose strings, numbers and booleans are written as JSON's are.

    >>> toml_value({"validation_loss": 0.5}), toml_value(True)
    ('{ "validation_loss" = 0.5 }', 'true')
    """
    if isinstance(value, Mapping):
        entries = (f"{toml_value(key)} = {toml_value(each)}" for key, each in value.items())
        return f"{{ {', '.join(entries)} }}"
    return json.dumps(value, ensure_ascii=False, default=os.fspath)
