"""CUDA can keep lines in the L2 cache against any flush. No variant may profit from that, or suffer from it."""

from collections.abc import Callable
from typing import Any


class PersistingL2:
    """`driver` is `cuda.bindings.driver`, and `stream()` the handle of the current stream.

    It only reads the driver's state until a variant has set aside cache, or left an access policy on the stream.
    """

    def __init__(self, driver: Any, stream: Callable[[], int]) -> None:
        self._driver, self._stream = driver, stream
        self._limit = driver.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE
        self._window = driver.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
        self._set_aside = driver.cuCtxGetLimit(self._limit)[1]
        self._was_used = False

    def restore(self) -> list[str]:
        """Returns the names of the settings that had changed."""
        driver, changed = self._driver, []
        # On an error, as on a GPU without this feature, the bindings give None for the value.
        if self._set_aside is not None and driver.cuCtxGetLimit(self._limit)[1] not in (None, self._set_aside):
            driver.cuCtxSetLimit(self._limit, self._set_aside)
            changed.append("the L2 cache's persisting size")
        policy = driver.cuStreamGetAttribute(self._stream(), self._window)[1]
        if policy is not None and policy.accessPolicyWindow.num_bytes:
            driver.cuStreamSetAttribute(self._stream(), self._window, driver.CUstreamAttrValue())
            changed.append("the stream's L2 access policy")
        self._was_used = self._was_used or bool(changed)
        self.release_lines()
        return changed

    def release_lines(self) -> None:
        """Make persisting lines ordinary ones, which a flush evicts."""
        if self._was_used:
            self._driver.cuCtxResetPersistingL2Cache()
