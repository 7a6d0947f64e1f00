"""Reads retigon.toml, overridden by RETIGON_… variables."""

import difflib
import os
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from retigon_node.errors import ConfigError
from retigon_node.settings import Settings

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

PREFIX = "RETIGON_"
CAUSES = {
    "extra_forbidden": "unknown key",
    "missing": "this key is required",
    "string_type": "it must be in quotes",
    "tuple_type": "it must be a list: values in [brackets], or blocks under a [[double]] heading",
    "model_type": "it must be a table: keys in {braces}, or under a [single] heading",
}
"""In TOML's words, where pydantic would use Python's."""


def _from_environment() -> dict[str, Any]:
    for variable in os.environ:
        key = variable.removeprefix(PREFIX).lower().split("__")[0]
        if variable.startswith(PREFIX) and key not in Settings.model_fields:
            # Other programs may share the prefix, so only a near miss is taken for a mistake.
            near = difflib.get_close_matches(key, Settings.model_fields, cutoff=0.85)
            if near or key.startswith(("listener_", "web_", "model_", "review_")):
                raise ConfigError(
                    f"{variable} names no key. Nested keys are written like {PREFIX}LISTENER__PORT."
                )
    # Imported here, since the node's children are handed their settings and need not hold it.
    from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

    class Variables(Settings, BaseSettings):  # type: ignore[misc]
        """Only tells pydantic-settings which variables to look for."""

    try:
        return EnvSettingsSource(Variables, env_prefix=PREFIX, env_nested_delimiter="__")()
    except SettingsError as error:
        raise ConfigError(f"A {PREFIX}… variable for a list or a table must hold JSON: {error}.") from error


def _merged(base: Any, override: Any) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _merged(base.get(key), value) for key, value in override.items()}
    return override


def _explain(problem: ErrorDetails) -> str:
    """The key as the file spells it, with blocks counted from 1, and what is wrong with it."""
    place, kind = list(problem["loc"]), problem["type"]
    # pydantic puts a destination's protocol in its place, though that is no key.
    protocol = place.pop(2) if place[:1] == ["destinations"] and len(place) > 2 else None
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place)
    cause = CAUSES.get(kind, problem["msg"].removeprefix("Value error, "))
    if kind == "extra_forbidden" and place[-1] in Settings.model_fields:
        cause += " here; the node's own keys go above the first [heading]"
    elif kind in ("extra_forbidden", "missing") and protocol and len(place) == 3:
        cause += f' for protocol = "{protocol}"'
    return f"  {key.removeprefix('.') or 'file'}: {cause}"


def load_settings(path: Path | None) -> Settings:
    """From `path`, else ./retigon.toml, else the environment alone. Relative paths start at the file.

    Raises `ConfigError`, which names each wrong key and never quotes a secret.
    """
    variables = _from_environment()
    file = path or Path("retigon.toml")
    written = {}
    if path or file.exists() or "data_dir" not in variables:
        try:
            written = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise ConfigError(
                f"{file} cannot be read: {error.strerror}. "
                "Write one with `retigon init`, or name it with --config."
            ) from error
        except ValueError as error:
            raise ConfigError(f"{file} is not valid TOML in UTF-8: {error}.") from error
    try:
        return Settings.model_validate(_merged(written, variables), context={"folder": file.resolve().parent})
    except ValidationError as error:
        problems = "\n".join(map(_explain, error.errors()))
        raise ConfigError(f"The configuration ({file}) is not valid:\n{problems}") from None
