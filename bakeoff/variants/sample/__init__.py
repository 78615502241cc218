"""Draws a token from each row of logits. In `sample` each setting is a number, and in `sample_per_row` a tensor."""

from bakeoff.variants.sample import contract, kernels, numba_rejection
