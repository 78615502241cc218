"""The order in which the CPU kernels leave an unsorted top-k. It follows from the sizes alone."""

# SIMD lanes rank what they select: an insertion network up to this k, and comparing every pair up to this n.
MOST_INSERTED, LONGEST_COMPARED = 32, 160


def sorts_anyway(n: int, k: int) -> bool:
    """If not, the indices ascend."""
    return k <= MOST_INSERTED or n <= LONGEST_COMPARED
