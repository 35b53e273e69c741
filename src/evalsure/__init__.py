"""Evaluate language models, with bounds that hold.

The names in `__init__.pyi` and in `evalsure.stats` are the public API; every other module is
internal. They load on first use, so that the command line starts quickly.
"""

import lazy_loader as _lazy

__getattr__, __dir__, _names = _lazy.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("stats", "__version__")]
