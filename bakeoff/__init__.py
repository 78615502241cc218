"""Learn which kernel is right, which is fastest where, and what the dispatch rule should be.

__init__.pyi lists the public names. Each loads on first use, so importing the package costs nothing.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
