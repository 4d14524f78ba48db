"""Finds cut bodies among those with no stated length, which look whole wherever they end."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from lagproof.recording.facts import Request


class ShortBodies(NamedTuple):
    cut: set[Request]
    maybe_cut: set[Request]


def short_bodies(requests: Iterable[Request], at_risk: Callable[[Request], bool]) -> ShortBodies:
    """Compares the bodies that a shutdown could have cut with all the others."""
    whole: defaultdict[int, list[int]] = defaultdict(list)
    suspects = {}
    for request in requests:
        if request.unframed is not None and not request.lost:
            if at_risk(request):
                suspects[request] = request.unframed
            else:
                whole[request.target].append(request.unframed)
    spans = {target: (min(sizes), max(sizes)) for target, sizes in whole.items()}
    found = ShortBodies(set(), set())
    for request, size in suspects.items():
        least, most = spans.get(request.target, (0, 0))
        # Where sizes vary, one that is only a little below the others may be so by chance.
        if size < least - (most - least) or (size == 0 and least > 0):
            found.cut.add(request)
        elif size < least:
            found.maybe_cut.add(request)
    return found
