"""wmjax: world modeling in transformers, in JAX.

The public names are listed in `__init__.pyi`, and imported when first used so that the command starts quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
