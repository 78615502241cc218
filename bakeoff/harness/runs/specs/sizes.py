"""Log-uniform sizes: round ones, and the awkward ones on which kernels stumble."""

import math
import random

SIZE_KINDS = ("regular", "irregular", "any")

_POWERS_OF_TWO = [2**power for power in range(45)]
REGULAR = sorted({*_POWERS_OF_TWO, *(10**power for power in range(14))})
_OFF_BY_ONE = sorted({size + step for size in _POWERS_OF_TWO[2:] for step in (-1, 1)})


def draw_size(rng: random.Random, least: int, most: int, kind: str) -> int:
    """A size in the range, of that kind if the range has one.

    regular:   a power of two or ten
    irregular: a prime, or one off a power of two
    """
    size = min(most, max(least, int(math.exp(rng.uniform(math.log(least), math.log(most + 1))))))
    if kind == "regular":
        near = REGULAR
    elif kind == "irregular":
        near = _OFF_BY_ONE if rng.random() < 0.5 else []
        if not any(least <= other <= most for other in near):
            near = [next_prime(size), next_prime(size, step=-1)]
    else:
        near = []
    fitting = (other for other in near if least <= other <= most)
    return min(fitting, key=lambda other: abs(math.log(other / size)), default=size)


def factors(rng: random.Random, product: int, count: int) -> list[int]:
    """`count` sizes that multiply to `product`; none if count is 0."""
    found = []
    for _ in range(count - 1):
        low = [d for d in range(1, min(math.isqrt(product), 4096) + 1) if product % d == 0] or [1]
        found.append(rng.choice(low[1:] or low))
        product //= found[-1]
    found += [product] if count else []
    rng.shuffle(found)
    return found


def next_prime(start: int, *, step: int = 1) -> int:
    """The first prime from `start` on, upward or downward."""
    number = max(start, 2)
    while any(number % divisor == 0 for divisor in range(2, math.isqrt(number) + 1)):
        number += step
    return number
