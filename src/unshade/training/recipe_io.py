"""Read recipe overrides from YAML, JSON or `name=value` text, and write a recipe as YAML."""

import json
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path
from types import NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import yaml
from pydantic import TypeAdapter, ValidationError

from unshade.errors import ConfigError
from unshade.training.recipe import NonNegativeInteger, NonNegativeNumber, Recipe

RECIPE_FILENAME = "recipe.yaml"
"""The recipe's name in a run's directory."""
COMPLETE_RECIPE_KEYS = frozenset(
    {"model", "steps", "epochs", "samples", "stages", "mix", "loss", "optimiser", "learning_rate", "schedule", "seed"}
)
"""A file that has all of these is a run's whole recipe, and not a list of changes to a preset."""
NONE_SPELLINGS = ("none", "null", "~", "")
BOUNDED_TYPES: dict[Any, Any] = {int: NonNegativeInteger, float: NonNegativeNumber}
"""The types that validate the models' settings, which are annotated without bounds."""
SettingsGroup = TypeVar("SettingsGroup")


class UniqueKeyLoader(yaml.BaseLoader):
    """Keeps every scalar as text, and rejects a repeated key, of which PyYAML would silently keep the last value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:  # noqa: FBT001, FBT002
        mapping = super().construct_mapping(node, deep)
        keys = [key.value for key, _ in node.value]
        for key in mapping:
            if keys.count(key) > 1:
                raise ConfigError(f"{key}: is set {keys.count(key)} times in one group of settings; set it once")
        return mapping


def read_overrides(path: Path) -> Mapping[str, Any]:
    """Read a file of settings.

    Args:
        path: A YAML or JSON file in UTF-8.

    Returns:
        Overrides for `apply_overrides`. Every scalar is text, since its type depends on the setting.

    Raises:
        ConfigError: If the file is malformed, is not a mapping, or repeats a key.
    """
    try:
        overrides = yaml.load(path.read_text(encoding="utf-8-sig").expandtabs(2), UniqueKeyLoader) or {}
    except (UnicodeDecodeError, yaml.YAMLError) as error:
        raise ConfigError(f"{path}: is not YAML or JSON in UTF-8: {' '.join(str(error).split())}") from error
    if not isinstance(overrides, dict):
        raise ConfigError(f"{path}: must contain settings, as lines of 'name: value'")
    return overrides


def parse_override(assignment: str) -> Mapping[str, Any]:
    """Parse a single setting.

    Args:
        assignment: `name=value`. A value that starts with a bracket or a brace is parsed as YAML.

    Returns:
        Overrides for `apply_overrides`.

    Raises:
        ConfigError: If `assignment` has no equals sign, or its YAML is malformed.
    """
    name, separator, value = map(str.strip, assignment.partition("="))
    if not separator:
        raise ConfigError(f"{assignment}: a setting is name=value, as in learning_rate=2e-4")
    try:
        return {name: yaml.load(value, UniqueKeyLoader) if value.startswith(("[", "{")) else value}
    except yaml.YAMLError as error:
        raise ConfigError(f"{assignment}: the value is not a valid YAML list or mapping") from error


def dump_recipe(recipe: Recipe) -> str:
    """Return every setting of `recipe`, as YAML that `read_overrides` reads."""
    return yaml.safe_dump(json.loads(json.dumps(asdict(recipe))), sort_keys=False, default_flow_style=None)


def apply_overrides(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    """Validate overrides, and apply them to a recipe.

    Args:
        recipe: The base recipe.
        overrides: New values, which may be text. Names may be nested or dotted. Setting `epochs` without `steps`
            clears `steps`.

    Returns:
        A copy of `recipe` with the new values.

    Raises:
        ConfigError: If a name is unknown, or a value has the wrong type or is negative.
    """
    recipe = _merge_overrides(recipe, overrides, "")
    return replace(recipe, steps=None) if "epochs" in overrides and "steps" not in overrides else recipe


def apply_recipe_file(preset: Recipe, path: Path) -> Recipe:
    """Apply a file of settings to a preset.

    Args:
        preset: The base recipe.
        path: A file for `read_overrides`. If it is a run's whole recipe, the settings that are newer than that run
            take their neutral defaults, and not the preset's values.

    Returns:
        The recipe.

    Raises:
        ConfigError: If the file is malformed, or a setting is invalid.
    """
    overrides = read_overrides(path)
    return apply_overrides(
        Recipe(model=preset.model) if overrides.keys() >= COMPLETE_RECIPE_KEYS else preset, overrides
    )


def _merge_overrides(group: SettingsGroup, overrides: Mapping[str, Any], prefix: str) -> SettingsGroup:
    annotations = get_type_hints(type(group), include_extras=True)
    for dotted_name, override in overrides.items():
        name, _, nested_name = dotted_name.partition(".")
        if name not in annotations:
            raise ConfigError(f"{prefix}{name}: no such setting; choose from {', '.join(annotations)}")
        value = {nested_name: override} if nested_name else override
        current_value = getattr(group, name)
        if not is_dataclass(current_value):
            new_value = _validate_setting(f"{prefix}{name}", value, annotations[name])
        elif isinstance(value, dict):
            new_value = _merge_overrides(current_value, value, f"{prefix}{name}.")
        else:
            raise ConfigError(f"{prefix}{name}: must be a group of settings, got {value!r}")
        group = replace(group, **{name: new_value})  # type: ignore[type-var]
    return group


def _validate_setting(name: str, value: object, annotation: Any) -> Any:
    if NoneType in get_args(annotation) and str(value).lower() in NONE_SPELLINGS:
        return None
    if get_origin(annotation) is Literal:
        value = str(value).strip().lower()
    try:
        return TypeAdapter(BOUNDED_TYPES.get(annotation, annotation)).validate_python(value)
    except ValidationError as error:
        details = error.errors()[0]
        location = ".".join(map(str, (name, *details["loc"])))
        raise ConfigError(f"{location}: {details['input']!r} is invalid ({details['msg']})") from error
