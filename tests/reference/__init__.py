"""What each op should give, from the definitions, in NumPy's long double (64 bits or more)."""

from reference import reductions, scans, scores, selection, stencils
from reference.accuracy import Exact, assert_accurate, widen

__all__ = ["Exact", "assert_accurate", "of", "widen"]


def of(op):
    return (vars(reductions) | vars(scans) | vars(scores) | vars(selection) | vars(stencils))[op]
