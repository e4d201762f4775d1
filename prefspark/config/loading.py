"""From a TOML file and `--set` options to a checked Config."""

import contextlib
import copy
import difflib
import os
import tomllib
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from prefspark.config.schema import Config
from prefspark.errors import InputError

Settings = dict[str, Any]
NEAR = 0.7  # The likeness from which one name may be a slip for another.


def read_settings(file: Path | None, assignments: Iterable[str]) -> Settings:
    settings: Settings = {}
    if file is not None:
        try:
            settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read the config file {file} as UTF-8 TOML: {error}"
            ) from error
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set needs key=value, and got {assignment!r}.")
        settings = merged(settings, nested({key.strip(): _value(text)}))
    return settings


def nested(settings: Mapping[str, Any] | None) -> Settings:
    """Dotted keys as nested tables."""
    result: Settings = {}
    for key, given in (settings or {}).items():
        value = os.fspath(given) if isinstance(given, os.PathLike) else given
        for name in reversed(key.split(".")):
            value = {name: value}
        result = merged(result, value)
    return result


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Settings:
    result = dict(base)
    for key, value in changes.items():
        before = result.get(key)
        if isinstance(value, Mapping) and isinstance(before, str):
            before = {"path": before}  # A path is short for a table of reading options.
        are_tables = isinstance(value, Mapping) and isinstance(before, Mapping)
        result[key] = merged(before, value) if are_tables else value  # type: ignore[arg-type]
    return result


def validated(settings: Mapping[str, Any]) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise explained(error, "", _keys) from error


def valid_part(settings: Mapping[str, Any]) -> Config:
    """The config without the keys that `validated` refuses, to look for further faults in."""
    rest = copy.deepcopy(dict(settings))
    while True:
        try:
            return Config.model_validate(rest)
        except ValidationError as error:
            table, (key, *below) = rest, error.errors()[0]["loc"]
            while below and isinstance(inner := table[str(key)], dict) and below[0] in inner:
                table, (key, *below) = inner, below
            del table[str(key)]


def explained(
    error: ValidationError, prefix: str, keys: typing.Callable[[list[str]], list[str]]
) -> InputError:
    """A sentence for each fault. `keys` lists what is valid in the section at a path."""
    sentences = []
    for fault in error.errors():
        path = [str(part) for part in fault["loc"]]
        key = prefix + ".".join(path)
        if fault["type"] == "extra_forbidden":
            sentences.append(f"Unknown key {key}.{suggestion(key, keys(path[:-1]))}")
        elif fault["type"] == "value_error":
            sentences.append(f"In [{key}]: {fault['msg'].removeprefix('Value error, ')}.")
        else:
            sentences.append(f"{key} = {fault['input']!r} is not valid. {fault['msg']}.")
    return InputError(*sentences)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name, or nothing if none is near."""

    def last_part(key: str) -> str:  # A shared section would make any two keys look alike.
        return key.rpartition(".")[2].lower()

    # Of keys with one name in several sections, the last stays: that of the likeliest section.
    by_likeness = sorted(known, key=lambda key: difflib.SequenceMatcher(None, name, key).ratio())
    keys = {last_part(key): key for key in by_likeness}
    near = difflib.get_close_matches(last_part(name), keys, n=1, cutoff=NEAR)
    return f" Did you mean {keys[near[0]]}?" if near else ""


def dotted(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as one level of dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        is_table = isinstance(value, Mapping)
        flat |= dotted(value, f"{prefix}{key}.") if is_table else {prefix + key: value}
    return flat


def _value(text: str) -> Any:
    """A TOML value, or else the text itself. Dates and 1.10 stay text: they may be names."""
    with contextlib.suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {text}")["value"]
        is_number = isinstance(value, int | float) and str(value).lower() == text
        if is_number or isinstance(value, str | list | dict):
            return value
    return text


def _keys(path: list[str], section: type[BaseModel] = Config, prefix: str = "") -> list[str]:
    """The dotted keys of the section at the path, and of the sections within it."""
    keys = []
    for name, field in section.model_fields.items():
        if path and name != path[0]:
            continue
        keys += [] if path else [prefix + name]
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                # In a table of sections, the next part of the path is the user's own name.
                is_named = typing.get_origin(field.annotation) is dict
                own = f"{path[1]}." if is_named and path[1:] else ""
                keys += _keys(path[1 + is_named :], kind, f"{prefix}{name}.{own}")
    return keys
