"""Fast, accurate and reproducible PyTorch ops along a dim, with torch's signatures."""

from dimwise import _compile_cache
from dimwise._covariance import correlation, covariance
from dimwise._decompositions import decompositions
from dimwise._differences import diff, gradient
from dimwise._extension import BUILD as _BUILD
from dimwise._extremes import (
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
from dimwise._groups import groupby
from dimwise._higher_moments import kurtosis, nankurtosis, nanskew, skew
from dimwise._integrals import cumulative_trapezoid, trapezoid
from dimwise._memory import empty_cache
from dimwise._moving import ewm, expanding, rolling
from dimwise._named import Named, cat, named_attribute, stack
from dimwise._norms import logsumexp, norm, normalize, sqrt, vector_norm
from dimwise._quantiles import kthvalue, median, nanmedian, nanquantile, quantile
from dimwise._routing import disable, enable, enabled
from dimwise._scans import (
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
from dimwise._shapes import reduced_shape
from dimwise._streaming import Moments
from dimwise._sums import all, any, count_nonzero, mean, nanmean, nanprod, nansum, prod, sum, trace
from dimwise._variance import nanstd, nanvar, std, std_mean, var, var_mean

__version__ = _BUILD["version"]

_compile_cache.register()

__all__ = [
    "Moments",
    "Named",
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
    "reduced_shape",
    "rolling",
    "skew",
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
]
