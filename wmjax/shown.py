"""The base of what a notebook can show."""

from collections.abc import Callable
from typing import Any, ClassVar


class Shown:
    # The package sets both, since drawing lies above.
    views: ClassVar[Callable[[Any], dict[str, Any]]]  # by media type
    plotted: ClassVar[Callable[..., Any]]

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        return Shown.views(self)
