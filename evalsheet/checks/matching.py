"""Pairs what was expected with what was given, when their order does not matter."""

from collections import deque
from collections.abc import Callable
from functools import cache


def unpaired(
    wanted: int, given: int, fits: Callable[[int, int], bool]
) -> tuple[list[int], list[int]]:
    """The positions left over on each side, once as many as possible are paired one to one.

    Taking the first fit is not enough: a loose demand could use up all that a strict one accepts.
    """
    fits = cache(fits)
    free = dict.fromkeys(range(given))
    holder: dict[int, int] = {}  # by given position, the wanted one that it is paired with
    held: dict[int, int] = {}  # the reverse

    def pair(start: int) -> bool:
        """Looks for a chain of swaps that ends at a free position, shortest first."""
        claimant: dict[int, int] = {}
        queue = deque([start])
        while queue:
            want = queue.popleft()
            at = next((each for each in free if fits(want, each)), None)
            if at is not None:
                del free[at]
                while at is not None:
                    want = claimant.get(at, want)
                    holder[at], held[want], at = want, at, held.get(want)
                return True
            for taken, other in holder.items():
                if taken not in claimant and fits(want, taken):
                    claimant[taken] = want
                    queue.append(other)
        return False

    return [want for want in range(wanted) if not pair(want)], [*free]
