"""numba drops a cached function when its own file changes, but not when a file that it calls into does."""

import sys
from functools import wraps
from typing import Any

from numba.core.caching import Cache

from bakeoff.harness.common.hashing.project_modules import closure, is_python, source_of
from bakeoff.harness.common.hashing.source_hash import digest


def follow_imports() -> None:
    """From now on, what numba caches for a module is valid only with the files that this imports."""
    plain = Cache.__init__

    @wraps(plain)
    def stamped(cache: Any, function: Any) -> None:
        plain(cache, function)
        home = sys.modules.get(function.__module__)
        if home is not None and is_python(home) and not home.__name__.startswith("numba."):
            files = sorted(digest(source_of(module)) for module in closure(home))
            try:
                cache._cache_file._source_stamp = (cache._cache_file._source_stamp, *files)
            except AttributeError:  # these names are private, and compiling again is better than stale code
                cache.disable()

    Cache.__init__ = stamped
