"""The base of all settings, and the YAML files that change them."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, model_validator

from lidarkd_edu.support.errors import LidarKDError


class Settings(BaseModel):
    """Settings that cannot change, and that refuse a key they do not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                (nearest,) = get_close_matches(str(key), cls.model_fields, n=1, cutoff=0)
                raise ValueError(f"there is no setting {key!a} here. Did you mean '{nearest}'?")
        return values


class _Loader(yaml.SafeLoader):
    """YAML forbids a key that stands twice, but PyYAML would silently keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in lines:
                raise _RepeatedKeyError(f"'{name}' twice, in lines {lines[name]} and {line}")
            lines[name] = line
        return node


class _RepeatedKeyError(Exception):
    pass


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the settings of a file."""
    try:
        settings = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise LidarKDError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except _RepeatedKeyError as error:
        raise LidarKDError(f"{path} has {error}. Keep one, with all its settings.") from None
    except yaml.YAMLError as error:
        raise LidarKDError(
            f"{path} is not valid YAML, which takes no tabs or no-break spaces. Fix this: {error}"
        ) from None
    if settings is None and path.stat().st_size:
        return {}  # Every line is a comment.
    if not isinstance(settings, dict):
        raise LidarKDError(f"{path} holds no settings. Write lines such as 'teachers: none'.")
    return settings


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes`, section by section."""
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if nested else value
    return merged
