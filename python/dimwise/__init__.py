"""Fast, accurate and reproducible PyTorch ops along a dim, with torch's signatures."""

from dimwise._differences import diff, gradient
from dimwise._extension import BUILD as _BUILD
from dimwise._scans import cummax, cummin, cumprod, cumprod_, cumsum, cumsum_, logcumsumexp
from dimwise._variance import std, std_mean, var, var_mean

__version__ = _BUILD["version"]

__all__ = [
    "cummax",
    "cummin",
    "cumprod",
    "cumprod_",
    "cumsum",
    "cumsum_",
    "diff",
    "gradient",
    "logcumsumexp",
    "std",
    "std_mean",
    "var",
    "var_mean",
]
