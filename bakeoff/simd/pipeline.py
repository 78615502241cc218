"""A numba pipeline that stops at unoptimised IR.

numba would optimise each function with all that it calls, and make machine code of it, again at every level of the
call tree. A module of kernels needs both only once, after it is linked, and that takes half the time.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Unoptimised(JITCodeLibrary):
    """If numba renames these methods, compiling is only slower."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class ToIR(Compiler):
    def compile_extra(self, function: Any) -> Any:
        # numba files each function under a builtin, which a call from Python would run. This one only raises.
        entry_point: Any = {}.__getitem__
        context = self.state.targetctx
        self.state.library = _Unoptimised(context.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        result.library.finalize()
        context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)
