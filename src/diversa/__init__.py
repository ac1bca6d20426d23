"""Measure diversity in machine learning.

The public names are those in ``__all__`` here, and in the modules ``kernels``, ``metrics``,
``ensemble``, ``sklearn``, ``torch``, ``dask``, ``plot`` and ``compat``. The rest is internal.
"""

import lazy_loader

__version__ = "0.3.0"

# The names are those in __init__.pyi. Each loads on first use, so that a command starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
