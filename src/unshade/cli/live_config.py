"""Read `unshade live --config FILE.toml`, whose keys are the command's options."""

import os
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import typer

from unshade.errors import ConfigError

SOURCE_KEYS = (
    *("source", "name", "to", "size", "fps", "wait", "strength", "mask", "region", "exclude"),
    *("camera_password_file", "camera_certificate"),
)
"""The keys of a [[sources]] table."""
SOURCE_TABLES = "unshade.source_tables"
"""The key of the validated [[sources]] tables in the context's `meta`."""
SECRET_REFERENCE = re.compile(r"\$\{(?:file:(?P<path>[^}]+)|(?P<variable>\w+))\}")
MAX_CONFIG_BYTES = 1 << 20


def load_config(context: typer.Context, path: Path | None) -> Path | None:
    """Make a file's values the defaults of the other options, and store its tables under `SOURCE_TABLES`.

    Args:
        context: The command's context, before its other parameters are processed.
        path: The value of --config.

    Returns:
        `path`.

    Raises:
        ConfigError: If the file is unreadable or is not TOML, or a key, a value or a secret is invalid.
    """
    if path is None:
        return None
    try:
        values = _read_toml(path)
        sources = values.pop("sources", [])
        if "source" in values:
            if sources:
                raise ConfigError("has both source and sources; keep one")
            sources = values.pop("source")
        tables = [
            entry if isinstance(entry, dict) else {"source": entry}
            for entry in (sources if isinstance(sources, list) else [sources])
        ]
        keys = {parameter.name for parameter in context.command.params} - {"config", "sources", "help"}
        context.default_map = _check_table(context, values, keys)
        context.meta[SOURCE_TABLES] = [_convert_source_table(context, table) for table in tables]
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return path


def _read_toml(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
        if len(text) > MAX_CONFIG_BYTES:
            raise ConfigError("is larger than the limit of 1 MiB")
        return tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError("is not UTF-8 text") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"is not valid TOML: {error}") from None


def _find_parameter(context: typer.Context, key: str) -> Any:
    name = "sources" if key == "source" else key
    return next(parameter for parameter in context.command.params if parameter.name == name)


def _check_table(context: typer.Context, table: Mapping[str, Any], keys: Collection[Any]) -> dict[str, Any]:
    """Return a table with its values as they would be typed on the command line, and its secrets filled in."""
    result: dict[str, Any] = {}
    for written_key, value in table.items():
        key = written_key.replace("-", "_")
        if key not in keys:
            raise ConfigError(f"{written_key}: no such key here; choose from {', '.join(sorted(keys))}")
        parameter = _find_parameter(context, key)
        is_repeatable = parameter.multiple or key == "source"
        items = value if isinstance(value, list) and parameter.multiple else [value]
        is_flag = getattr(parameter, "is_flag", False)
        if not all(isinstance(item, str | int | float) and isinstance(item, bool) == is_flag for item in items):
            raise ConfigError(f"{written_key}: expected {'true or false' if is_flag else 'a string or a number'}")
        texts = [_expand_secrets(str(item)) for item in items]
        if any("\0" in text for text in texts):
            raise ConfigError(f"{written_key}: contains a null character")
        result[key] = value if is_flag else texts if is_repeatable else texts[0]
        _convert_value(context, key, result[key])
    return result


def _convert_value(context: typer.Context, key: str, value: object) -> Any:
    try:
        return _find_parameter(context, key).process_value(context, value)
    except typer.BadParameter as error:
        raise ConfigError(f"{key}: {error.message}") from None


def _convert_source_table(context: typer.Context, table: Mapping[str, Any]) -> dict[str, Any]:
    values = {
        key: _convert_value(context, key, value) for key, value in _check_table(context, table, SOURCE_KEYS).items()
    }
    if "source" not in values or len(values.get("name", "_")) != 1:
        raise ConfigError("each [[sources]] table needs one source, and may have one name")
    for key in values.keys() & {"source", "name"}:
        values[key] = values[key][0]
    for key in values.keys() & {"mask", "camera_password_file", "camera_certificate"}:
        values[key] = Path(values[key])
    return values


def _expand_secrets(text: str) -> str:
    """Replace ${VARIABLE} and ${file:PATH}. In a URL's login or query, the secret is percent-encoded."""

    def read_secret(match: re.Match[str]) -> str:
        if match["variable"]:
            if not (secret := os.environ.get(match["variable"])):
                raise ConfigError(f"the environment variable {match['variable']} is not set")
        else:
            try:
                with Path(match["path"]).open(encoding="utf-8-sig") as file:
                    secret = file.readline(MAX_CONFIG_BYTES).removesuffix("\n")
            except (OSError, ValueError) as error:
                raise ConfigError(
                    f"{match['path']}: cannot be read: {getattr(error, 'strerror', 'not UTF-8 text')}"
                ) from None
        is_login_or_query = "@" in text[match.end() :] or "?" in text[: match.start()]
        return quote(secret, safe="") if re.match(r"\w+://", text) and is_login_or_query else secret

    return SECRET_REFERENCE.sub(read_secret, text)
