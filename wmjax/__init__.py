"""wmjax: world modeling in transformers, in JAX.

The public names are listed in `__init__.pyi`, and imported when first used so that the command starts quickly.
"""

from typing import Any

import lazy_loader

from wmjax.shown import Shown

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _views(value: Any) -> dict[str, Any]:
    from wmjax.report.notebook import views

    return views(value)


def _plotted(*arguments: Any) -> Any:
    from wmjax.report.plots import plot

    return plot(*arguments)


Shown.views, Shown.plotted = _views, _plotted
