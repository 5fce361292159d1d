"""The exceptions that mean "the input is wrong", as opposed to "wmjax is wrong"."""

import importlib
from collections.abc import Collection
from typing import Any


class InputError(ValueError):
    """A file or argument cannot be used. The message is one line that names the cause."""


class Undefined(InputError):
    """A measurement has no meaning for this model or world. Tables say why, and go on."""


def require_between(name: str, value: float, low: float, high: float) -> None:
    """Raise `InputError` unless `value` is from `low` to `high`."""
    if not low <= value <= high:  # also refuses NaN
        raise InputError(f"{name} must be between {low:,} and {high:,}, not {value:,}")


def require_among(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def from_extra(extra: str, module: str, purpose: str) -> Any:
    """Import an optional library, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"{purpose} needs {module}: pip install {module}, or the '{extra}' extra") from None
