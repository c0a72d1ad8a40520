"""Moving statistics as linear recurrences, whose factors may differ from step to step.

This serves an ewm that has times, groups or a tensor as its decay, and an ewm or expanding
statistic that carries on from a State. Each step multiplies the earlier weights by a `factor`, and
gives its own value the weight `own`. Everything is in float64, and differentiable by the decay.

Moments follow West (1979), with one change. The mean is held as its `lag` behind the last value,
and is moved by the differences of successive values. So an offset in the values costs no digits.
"""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from dimwise._core.dispatch import call
from dimwise._extents.request import Request, can_look_at

# As in the kernels, one gap fades the weights before it no further, so that their ratios survive.
_LEAST_DECAY = 2.0**-600
# On a long constant run a spread decays so far that a gradient would overflow in dividing by it.
_LEAST_SPREAD = 2.0**-960


class Carries:
    """Runs recurrences from where the last chunk left them, and notes where this one does."""

    def __init__(self, dim: int, before: Mapping[str, Tensor] | None) -> None:
        self.dim, self.is_kept, self.before = dim, before is not None, before or {}
        self.after: dict[str, Tensor] = {}

    def keep(self, name: str, steps: Tensor) -> Tensor:
        if self.is_kept:
            self.after[name] = steps.detach().narrow(self.dim, -1, 1).clone()
        return steps

    def previous(self, name: str, steps: Tensor) -> Tensor:
        """Delays what `keep` or `recur` has been given by one step."""
        first = self.before.get(name)
        if first is None:
            first = torch.zeros_like(steps.narrow(self.dim, 0, 1))
        return torch.cat([first, steps.narrow(self.dim, 0, steps.shape[self.dim] - 1)], self.dim)

    def recur(self, name: str, factors: Tensor | None, terms: Tensor) -> Tensor:
        """h[t] = factors[t] h[t - 1] + terms[t]. Factors of None are 1."""
        if factors is None:
            return self._total(name, terms)
        start = self.before.get(name)
        sums = call("linear_recurrence", factors, terms, self.dim, start, False, torch.float64)
        return self.keep(name, sums)

    def _total(self, name: str, terms: Tensor) -> Tensor:
        """No decay forgets a rounding here, so the carry keeps what each addition loses."""
        sums: Tensor = torch.ops.dimwise.cumsum(terms, self.dim, dtype=torch.float64)
        if not self.is_kept:
            return sums
        added = sums.detach().narrow(self.dim, -1, 1)
        high, low = (self.before.get(n, torch.zeros_like(added)) for n in (name, f"{name}_lost"))
        total = high + added
        taken = total - high
        lost = (high - (total - taken)) + (added - taken)
        self.after[name], self.after[f"{name}_lost"] = total, low + lost.nan_to_num(0, 0, 0)
        return high + (sums + low)


class _Weights:
    """Which values count, and how much. Without gaps, these tensors lack the dims of the lines."""

    def __init__(self, request: Request, carries: Carries) -> None:
        self.request, self.carries = request, carries
        x, timeline = request.series[0], request.timeline
        gaps = request.gaps()
        self.has_gaps = carries.is_kept or not can_look_at(gaps) or bool(gaps.any())
        if not self.has_gaps:
            gaps = request.along(gaps.new_zeros(request.length))
        self.is_present = ~gaps
        self.continues = None  # False at the start of each group
        if timeline.offsets is not None:
            starts, ends = map(request.along, timeline.bounds(request.length, x.device))
            steps = request.along(torch.arange(request.length, device=x.device))
            self.continues, is_grouped = starts != steps, ends != steps
            self.is_present, gaps = self.is_present & is_grouped, gaps & is_grouped
        self.count = carries.recur("count", self.continues, self.is_present)
        self.follows_a_value = self.is_present & (self.count > 1)
        self.gaps_so_far = None  # Only those that are not skipped.
        if not request.options["skipna"]:
            self.gaps_so_far = carries.recur("gaps", self.continues, gaps)

        self.own = self.is_present
        self.factor: Tensor | None = None  # None stands for 1.
        self.faded: Tensor | None = None  # the decay since the last value, where gaps build it up
        if request.kind == "ewm":
            self._decay()

    def _decay(self) -> None:
        request, carries, is_present = self.request, self.carries, self.is_present
        alpha, halflife = request.options["alpha"], request.timeline.halflife
        if halflife is None:
            if not isinstance(alpha, Tensor):
                alpha = torch.full((), alpha, dtype=torch.float64, device=is_present.device)
            faded, least = 1 - alpha, (alpha < 1).double() * _LEAST_DECAY
        else:
            faded = torch.exp2(self._intervals() / -halflife)
            least = faded.new_full((), _LEAST_DECAY)
        # The decay builds up through a gap, and is applied when a value comes. So a result holds.
        builds_up = self.has_gaps and not request.options["ignore_na"]
        if builds_up:
            restarts = carries.previous("present", carries.keep("present", is_present))
            faded = carries.recur("faded", faded * ~restarts, faded * restarts)
        faded = faded.where(faded >= least, least)  # clamp() would halve the derivative at alpha=1.
        self.faded = faded if builds_up else None
        if not request.options["adjust"]:
            own = 1 - faded if halflife is not None else alpha / (faded + alpha)
            faded = faded if halflife is not None else faded / (faded + alpha)
            self.own = own.where(self.follows_a_value, is_present)
        self.factor = faded.where(self.follows_a_value, ~is_present)
        if halflife is not None and not request.options["adjust"]:
            # A value that repeats a time counts, but has no weight, and so must leave no trace.
            self.has_gaps, self.is_present = True, self.own > 0
            self.follows_a_value = self.follows_a_value & self.is_present

    def _intervals(self) -> Tensor:
        """The time since the step before."""
        request, timeline, times = self.request, self.request.timeline, self.request.timeline.times
        assert times is not None
        if self.carries.is_kept:
            self.carries.after["times"] = times[-1:].clone()
        if (last := self.carries.before.get("times")) is not None:
            times = torch.cat([last, times])
            timeline = timeline.with_times(times)
        intervals = torch.diff(times, prepend=times[:1]).double()
        if not times.is_floating_point():  # A difference of integers may have wrapped.
            intervals = intervals.where(intervals >= 0, intervals + 2.0**64)
        # Between groups an interval means nothing, and may be negative. Reading the bounds also
        # keeps the op that checks the times in a compiled graph.
        ends = timeline.bounds(times.shape[0], times.device)[1]
        is_grouped = ends > torch.arange(times.shape[0], device=times.device)
        intervals = intervals.where(is_grouped & (intervals > 0), 0)
        return request.along(intervals[times.shape[0] - request.length :])

    def values(self, x: Tensor) -> Tensor:
        """x with 0 in the gaps."""
        return x.where(self.is_present, 0) if self.has_gaps or self.continues is not None else x

    def total(self) -> Tensor | None:
        """The sum of the weights so far, unless they are kept at 1."""
        if self.factor is None:
            return self.count
        adjusts = self.request.options["adjust"]
        return self.carries.recur("weight", self.factor, self.own) if adjusts else None

    def changes(self, name: str, x: Tensor) -> tuple[Tensor, Tensor]:
        """The last value so far, and how much each value differs from the one before it."""
        last = self.carries.recur(name, ~self.is_present, x)
        return last, (x - self.carries.previous(name, last)).where(self.follows_a_value, 0)

    def covers(self, name: str, marks: Tensor) -> Tensor:
        """Whether any value that still has a weight is marked."""
        return self.carries.recur(name, None if self.factor is None else self.factor > 0, marks) > 0


def _sum_or_mean(request: Request, weights: _Weights) -> Tensor:
    x = weights.values(request.series[0])
    learns = isinstance(request.options.get("alpha"), Tensor)

    def scaled(how: Callable[[Tensor, Tensor], Tensor], values: Tensor, by: Tensor) -> Tensor:
        """`by` is positive. An infinity would make its gradient NaN, even where that is unused."""
        if not learns:
            return how(values, by)
        is_finite = values.isfinite()
        return how(values.where(is_finite, 0), by).where(is_finite, values)

    terms = x if weights.own is weights.is_present else scaled(torch.mul, x, weights.own)
    sums = weights.carries.recur("sum", weights.factor, terms)
    if request.row.name == "sum":  # It goes on decaying through a gap.
        if weights.faded is None:
            return sums
        faded = weights.faded.where(~weights.is_present, 1)
        return scaled(torch.mul, sums.where(faded > 0, sums.nan_to_num(0, 0, 0)), faded)
    total = weights.total()
    mean = sums if total is None else scaled(torch.div, sums, total.clamp_min(1))
    if request.dtype != torch.float64:  # Rounding brings a constant's mean back to it.
        return mean
    last, changes = weights.changes("last", x.detach().double())
    error = (last - mean.detach()).nan_to_num(0, 0, 0)
    return mean + error.where(~weights.covers("changes", changes != 0), 0)


def _moments(request: Request, weights: _Weights) -> Tensor:
    carries, factor, own, name = weights.carries, weights.factor, weights.own, request.row.name
    total = weights.total()
    if total is None:
        assert factor is not None
        earlier, total = factor, factor.new_ones(())
    else:
        earlier = (
            total - own.double() if factor is None else factor * carries.previous("weight", total)
        )
    share = own * earlier / total.clamp_min(1)

    # An infinity is taken out, so that it spoils no gradient of the results before it.
    series = [weights.values(x).double() for x in request.series]
    is_infinite = series[0].isinf() | series[-1].isinf()
    deviations = []
    for which, x in zip("xy", series, strict=False):
        changes = weights.changes(f"last_{which}", x.where(~is_infinite, 0))[1]
        lags = carries.recur(f"lag_{which}", factor, earlier * changes) / total.clamp_min(1)
        deviations.append(
            changes + carries.previous(f"step_{which}", carries.keep(f"step_{which}", lags))
        )
    x, y = deviations[0], deviations[-1]
    is_spoiled = weights.covers("infinities", is_infinite)
    products = carries.recur("xy", factor, share * x * y)

    if name in ("corr", "slope"):
        of_y = carries.recur("yy", factor, share * y * y)
        of_x = carries.recur("xx", factor, share * x * x) if name == "corr" else of_y

        def ratio(where: Tensor) -> Tensor:
            a, b = of_x.where(where, 1), of_y.where(where, 1)
            return products / (b if name == "slope" else a.sqrt() * b.sqrt())

        is_defined = (of_x > 0) & (of_y > 0) & ~is_spoiled
        value = ratio(is_defined).detach()
        if name == "corr":  # The square of a rounded root could keep that of equal series from 1.
            value = (products / of_x).detach().where(of_x == of_y, value).clamp(-1, 1)
        varies = is_defined & (of_x > _LEAST_SPREAD) & (of_y > _LEAST_SPREAD)
        smooth = ratio(varies).where(varies, 0)
        return (value + (smooth - smooth.detach())).where(is_defined, math.nan)

    correction = request.correction
    if factor is None:
        freedom = total - correction
    else:  # The sum of w_i w_j over i != j has no cancellation, which total^2 - sum w^2 would.
        pairs = carries.recur("pairs", factor * factor, 2 * own * earlier)
        freedom = (1 - correction) * total + correction * pairs / total.clamp_min(1)
    is_defined = (freedom > 0) & ~is_spoiled
    result = products / freedom.where(freedom > 0, 1)
    if name == "std":  # A constant's has no derivative.
        result = result.where(result != 0, 1).sqrt() * (result != 0)
    return result.where(is_defined, math.nan)


def _extreme(request: Request, carries: Carries) -> Tensor:
    """An expanding min or max, with the one so far as a step in front."""
    (x,), dim, name = request.series, request.dim, request.row.name
    whole = torch.cat([carries.before["extreme"], x], dim) if carries.before else x
    if x.is_floating_point():
        found = call(f"expanding_{name}", whole, dim, 1, request.options["skipna"], None)
    else:  # Integers keep their dtype, and so stay exact.
        found = call(f"cum{name}", whole, dim, False)[0]
    extremes = carries.keep("extreme", found)
    return extremes.narrow(dim, whole.shape[dim] - request.length, request.length).to(request.dtype)


def by_recurrences(request: Request, carries: Carries) -> Tensor:
    """The results, in the order of the timeline. There must be at least one step."""
    weights, name = _Weights(request, carries), request.row.name
    counts = weights.count
    if name == "count":
        result = counts.long()
        return result if request.fill_value is None else request.filled(result, counts)
    if name in ("min", "max"):
        result = _extreme(request, carries)
    else:
        result = (_sum_or_mean if name in ("sum", "mean") else _moments)(request, weights)

    is_empty_sum = name == "sum" and request.kind == "expanding"
    is_undefined = counts < max(request.min_periods, 0 if is_empty_sum else 1)
    if weights.gaps_so_far is not None:
        is_undefined, counts = (
            is_undefined | (weights.gaps_so_far > 0),
            counts + weights.gaps_so_far,
        )
    result = result.to(request.dtype)
    if result.is_floating_point():
        result = result.masked_fill(is_undefined, math.nan)
    return result if request.fill_value is None else request.filled(result, counts)
