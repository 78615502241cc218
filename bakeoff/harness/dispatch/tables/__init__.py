"""Dispatch tables at run time: load one, choose by it, notice that it is stale. No pandas, scipy or rich."""
