"""Each op in torch: its own function, or the same thing made of torch's ops."""

import math

import torch

ELSEWHERE = {"vector_norm": torch.linalg.vector_norm, "normalize": torch.nn.functional.normalize}
ONE_DIM = ("prod", "aminmax", "argmax", "argmin", "max", "min")
SELECTIONS = ("median", "nanmedian", "kthvalue", "quantile", "nanquantile")
IDENTITIES = {"sum": 0, "prod": 1, "max": -math.inf, "min": math.inf}


def own(name):
    return ELSEWHERE.get(name) or getattr(torch, name, None)


def weighted(name, x, dim, keepdim=False, correction=1, weights=None, mean=None, aweights=None):
    if aweights is not None:
        weights = aweights if weights is None else weights * aweights
    weights = (torch.ones_like(x.real) if weights is None else weights).expand(x.shape)
    x = torch.where(weights == 0, 0, x)
    count, total = weights.sum(dim, True), (x * weights).sum(dim, True)
    if aweights is not None:
        correction = correction * (weights * aweights).sum(dim, True) / count
    distance = x - (total / count if mean is None else mean)
    var = ((distance * distance.conj()).real * weights).sum(dim, True) / (count - correction)
    found = {"sum": total, "mean": total / count, "var": var, "std": var.sqrt()}
    results = [found[part] if keepdim else found[part].squeeze(dim) for part in name.split("_")]
    return results[0] if len(results) == 1 else tuple(results)


def standardised_moment(name, x, dim, keepdim=False, bias=False):
    absent = x.isnan() & name.startswith("nan")
    n = (~absent).sum(dim, True).to(x.dtype)
    distance = (x - x.masked_fill(absent, 0).sum(dim, True) / n).masked_fill(absent, 0)
    z = distance / (distance.square().sum(dim, True) / n).sqrt()
    if name.endswith("skew"):
        g = z.pow(3).sum(dim, True) / n
        corrected = (g * (n * (n - 1)).sqrt() / (n - 2)).masked_fill(n < 3, math.nan)
    else:
        g = z.pow(4).sum(dim, True) / n - 3
        corrected = (((n + 1) * g + 6) * (n - 1) / (n - 2) / (n - 3)).masked_fill(n < 4, math.nan)
    result = g if bias else corrected
    return result if keepdim else result.squeeze(dim)


def first_indices(x, values, dim):
    """Of the values that a selection along one dim gave. Among ties, torch may give any."""
    kept = values if values.dim() == x.dim() else values.unsqueeze(dim)
    return ((x == kept) | x.isnan() & kept.isnan()).byte().argmax(dim).view(values.shape)


def over_several_dims(name, x, dim, keepdim=False, **options):
    flat = x.movedim(dim, tuple(range(-len(dim), 0))).flatten(-len(dim))
    results = own(name)(flat, dim=-1, **options)
    shape = [1 if d in dim else n for d, n in enumerate(x.shape) if keepdim or d not in dim]
    if isinstance(results, torch.Tensor):
        return results.reshape((*getattr(options.get("q"), "shape", ()), *shape))
    return tuple(result.reshape(shape) for result in results)


def linear_recurrence(b, a, dim, initial=0, reverse=False):
    a = a if isinstance(a, torch.Tensor) else b.new_tensor(a)
    steps = list(zip(a.expand(b.shape).unbind(dim), b.unbind(dim), strict=True))
    direction, states = -1 if reverse else 1, [initial]
    for factor, term in steps[::direction]:
        states.append(factor * states[-1] + term)
    return torch.stack(states[1:][::direction], dim)


def scan(name, x, dim, reverse=False, exclusive=False):
    results = own(name)(x.flip(dim) if reverse else x, dim)
    if name in ("cummax", "cummin"):
        return results.values.flip(dim), x.shape[dim] - 1 - results.indices.flip(dim)
    if exclusive:
        first = torch.full_like(results.narrow(dim, 0, 1), IDENTITIES.get(name[3:], -math.inf))
        results = torch.cat([first, results], dim).narrow(dim, 0, x.shape[dim])
    return results.flip(dim) if reverse else results


def of_pairs(name, x, other, dim, keepdim=False, correction=1):
    x, y = (each - each.mean(dim, True) for each in torch.broadcast_tensors(x, other))
    products = (x * y).sum(dim, keepdim)
    if name == "covariance":
        return products / (x.numel() / products.numel() - correction)
    return products / (x.square().sum(dim, keepdim) * y.square().sum(dim, keepdim)).sqrt()


def slope(x, other, dim, keepdim=False):
    counts = ~(x.isnan() | other.isnan())
    count = counts.sum(dim, True).clamp_min(1)
    x, y = (torch.where(counts, each, 0) for each in (x, other))
    x, y = ((each - each.sum(dim, True) / count) * counts for each in (x, y))
    squares = y.square().sum(dim, keepdim)
    slopes = (x * y).sum(dim, keepdim) / torch.where(squares == 0, 1, squares)
    return torch.where(squares == 0, math.nan, slopes)


def of_present_pairs(name, x, other, dim, keepdim=False, correction=1):
    counts = ~(x.isnan() | other.isnan())
    count = counts.sum(dim, True)
    x, y = (torch.where(counts, each, 0) for each in (x, other))
    x, y = ((each - each.sum(dim, True) / count.clamp_min(1)) * counts for each in (x, y))
    if name == "nancovariance":
        divisor = (count - correction) * (count > 0)
    else:
        divisor = x.square().sum(dim, True) * y.square().sum(dim, True)
    safe = divisor.where(divisor > 0, 1).to(x.dtype)
    found = (x * y).sum(dim, True) / (safe if name == "nancovariance" else safe.sqrt())
    return found.where(divisor > 0, math.nan).sum(dim, keepdim)


def zscore(x, dim, correction=1, eps=0, skipna=True):
    counts = ~x.isnan() if skipna else (~x.isnan()).all(dim, True).expand(x.shape)
    count, x = counts.sum(dim, True), x.where(counts, 0)
    x = (x - x.sum(dim, True) / count.clamp_min(1)) * counts
    variance = x.square().sum(dim, True) / (count - correction).clamp_min(1) + eps
    is_defined = counts & (count > correction) & (variance > 0)
    return (x / variance.where(is_defined, 1).sqrt()).where(is_defined, math.nan)


def filled(name, x, dim, limit=None):
    if name == "bfill":
        return filled("ffill", x.flip(dim), dim, limit).flip(dim)
    positions = torch.ones(x.shape, dtype=torch.int64, device=x.device).cumsum(dim) - 1
    sources = positions.masked_fill(x.isnan(), 0).cummax(dim).values
    values = x.gather(dim, sources)
    return values.masked_fill(
        values.isnan() | (positions - sources > (limit or math.inf)), math.nan
    )


def call(name, x, /, **options):
    if name in ("covariance", "correlation"):
        return of_pairs(name, x, **options)
    if name in ("nancovariance", "nancorrelation"):
        return of_present_pairs(name, x, **options)
    if name == "zscore":
        return zscore(x, **options)
    if name == "slope":
        return slope(x, **options)
    if name in ("ffill", "bfill"):
        return filled(name, x, **options)
    if options.get("periodic"):
        return (
            (x.roll(-1, options["dim"]) - x.roll(1, options["dim"])) / (2 * options["spacing"]),
        )
    if name == "linear_recurrence":
        return linear_recurrence(x, **options)
    if name.endswith(("skew", "kurtosis")):
        return standardised_moment(name, x, **options)
    is_beyond_torch = x.is_complex() or "weights" in options
    if name in ("nanvar", "nanstd") or (name in ("nansum", "nanmean") and is_beyond_torch):
        return weighted(name[3:], x, weights=~x.isnan() * options.pop("weights", True), **options)
    if not own(name):
        plain = {"nanmax": "amax", "nanmin": "amin"}.get(name, name[3:])
        identity = next(value for ending, value in IDENTITIES.items() if name.endswith(ending))
        return call(plain, x.masked_fill(x.isnan(), identity), **options)
    if "weights" in options and name.endswith(("max", "min", "logsumexp")):
        padding = math.inf if name.endswith("min") else -math.inf
        return call(name, torch.where(options.pop("weights"), x, padding), **options)
    if options.keys() & {"weights", "aweights", "mean"}:
        return weighted(name, x, **options)
    if options.keys() & {"reverse", "exclusive"}:
        return scan(name, x, **options)
    if name == "aminmax" and x.requires_grad:  # which has no derivative in torch 2.11
        return x.amin(**options), x.amax(**options)
    if isinstance(options.get("q"), torch.Tensor):
        options["q"] = options["q"].to(x.dtype)
    if name in (*ONE_DIM, *SELECTIONS) and isinstance(options["dim"], tuple):
        return over_several_dims(name, x, **options)
    if options.get("ord") == 0:  # so that it has a derivative, of 0
        return own(name)(x, **options) + 0 * x.real.sum()
    if name == "count_nonzero":
        return (x != 0).sum(**options)
    return own(name)(x, **options)
