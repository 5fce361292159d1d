"""The one exception that means "the input is wrong", as opposed to "wmjax is wrong"."""


class InputError(ValueError):
    """A file or argument cannot be used. The message is one line that names the cause."""


def require_between(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:  # also refuses NaN
        raise InputError(f"{name} must be between {low:,} and {high:,}, not {value:,}")
