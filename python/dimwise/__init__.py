"""Fast, accurate and reproducible PyTorch ops along a dim, with torch's signatures."""

import typing as _typing

from dimwise._calls import public as _public
from dimwise._core import compile_cache as _compile_cache
from dimwise._core.extension import BUILD as _BUILD
from dimwise._decompositions import decompositions
from dimwise._extents.groups import GroupBy, groupby
from dimwise._extents.jagged import along_ragged_dim as _along_ragged_dim
from dimwise._extents.moving import Ewm, Expanding, Rolling, ewm, expanding, rolling
from dimwise._extents.state import State
from dimwise._functions.covariance import (
    correlation,
    covariance,
    nancorrelation,
    nancovariance,
    slope,
)
from dimwise._functions.differences import diff, gradient
from dimwise._functions.extremes import (
    amax,
    amin,
    aminmax,
    argmax,
    argmin,
    max,
    min,
    nanargmax,
    nanargmin,
    nanmax,
    nanmin,
)
from dimwise._functions.higher_moments import kurtosis, nankurtosis, nanskew, skew
from dimwise._functions.integrals import cumulative_trapezoid, trapezoid
from dimwise._functions.memory import empty_cache
from dimwise._functions.norms import logsumexp, norm, normalize, sqrt, vector_norm
from dimwise._functions.quantiles import kthvalue, median, nanmedian, nanquantile, quantile
from dimwise._functions.routing import disable, enable, enabled
from dimwise._functions.scans import (
    bfill,
    cummax,
    cummin,
    cumprod,
    cumprod_,
    cumsum,
    cumsum_,
    ffill,
    linear_recurrence,
    logcumsumexp,
    nancumprod,
    nancumsum,
)
from dimwise._functions.scores import rank, zscore
from dimwise._functions.shapes import reduced_shape
from dimwise._functions.shift import shift
from dimwise._functions.sums import (
    all,
    any,
    count_nonzero,
    mean,
    nanmean,
    nanprod,
    nansum,
    prod,
    sum,
    trace,
)
from dimwise._functions.variance import nanstd, nanvar, std, std_mean, var, var_mean
from dimwise._named import Named, cat, named_attribute, stack
from dimwise._streaming import Moments

__version__ = _BUILD["version"]


def _call_on_dtensors(*call: _typing.Any) -> _typing.Any:
    # Importing DTensor is slow, so this waits for the first call that has one.
    from dimwise._distributed import call_distributed  # noqa: PLC0415

    return call_distributed(*call)


_public.set_handlers(_call_on_dtensors, _along_ragged_dim)
_compile_cache.register()

__all__ = [
    "Ewm",
    "Expanding",
    "GroupBy",
    "Moments",
    "Named",
    "Rolling",
    "State",
    "all",
    "amax",
    "amin",
    "aminmax",
    "any",
    "argmax",
    "argmin",
    "bfill",
    "cat",
    "correlation",
    "count_nonzero",
    "covariance",
    "cummax",
    "cummin",
    "cumprod",
    "cumprod_",
    "cumsum",
    "cumsum_",
    "cumulative_trapezoid",
    "decompositions",
    "diff",
    "disable",
    "empty_cache",
    "enable",
    "enabled",
    "ewm",
    "expanding",
    "ffill",
    "gradient",
    "groupby",
    "kthvalue",
    "kurtosis",
    "linear_recurrence",
    "logcumsumexp",
    "logsumexp",
    "max",
    "mean",
    "median",
    "min",
    "named_attribute",
    "nanargmax",
    "nanargmin",
    "nancorrelation",
    "nancovariance",
    "nancumprod",
    "nancumsum",
    "nankurtosis",
    "nanmax",
    "nanmean",
    "nanmedian",
    "nanmin",
    "nanprod",
    "nanquantile",
    "nanskew",
    "nanstd",
    "nansum",
    "nanvar",
    "norm",
    "normalize",
    "prod",
    "quantile",
    "rank",
    "reduced_shape",
    "rolling",
    "shift",
    "skew",
    "slope",
    "sqrt",
    "stack",
    "std",
    "std_mean",
    "sum",
    "trace",
    "trapezoid",
    "var",
    "var_mean",
    "vector_norm",
    "zscore",
]
