"""Reductions along sharded dims. Each rank reduces its shard to a state, in float64, and then every
rank reduces the gathered states in the same order. Results keep their reduced dims."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import dimwise
from dimwise._dispatch import as_tensor, call
from dimwise._distributed.shards import Shards
from dimwise._extension import _C


def widest(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex or dtype.is_floating_point:
        return torch.complex128 if dtype.is_complex else torch.float64
    return torch.int64


def elements(local: Tensor, dtype: torch.dtype | None) -> Tensor:
    """After `dtype=`, where the cast can change them."""
    return (
        local
        if dtype is None or torch.promote_types(local.dtype, dtype) == dtype
        else local.to(dtype)
    )


class Reduction:
    def __init__(
        self,
        op: str,
        shards: Shards,
        dims: tuple[int, ...],
        options: dict[str, Any],
        dtype: torch.dtype,
    ) -> None:
        self.op, self.shards, self.dims, self.options, self.dtype = op, shards, dims, options, dtype
        self.local = elements(shards.local, options.get("dtype"))
        self.weights: Tensor | None = options.get("weights")
        self.is_empty = any(self.local.shape[dim] == 0 for dim in dims)

    def gather(self, *states: Tensor) -> list[Tensor]:
        return self.shards.gather(self.dims, *states, used_alike=self.op != "normalize")

    def blank(self, value: float, dtype: torch.dtype) -> Tensor:
        """The state of an empty shard. It depends on the shard, so that backward reaches it."""
        zeros: Tensor = dimwise.sum(
            self.local if dtype.is_complex else self.local.real, self.dims, True, dtype=dtype
        )
        return zeros + torch.full_like(zeros, value)

    def count(self) -> Tensor:
        counted = self.weights
        if self.op.startswith("nan"):
            present = ~self.local.isnan()
            counted = present if counted is None else torch.where(present, counted, 0)
        if counted is None:
            length = math.prod(self.local.shape[dim] for dim in self.dims)
            shape = dimwise.reduced_shape(self.local.shape, self.dims, True)
            return self.local.new_full(shape, length, dtype=torch.float64)
        return dimwise.sum(counted.expand(self.local.shape), self.dims, True, dtype=torch.float64)

    def _unrounded(self) -> Tensor:
        function: Callable[..., Tensor] = getattr(dimwise, self.op)
        return function(self.local, self.dims, True, dtype=widest(self.dtype), weights=self.weights)

    def total(self) -> list[Tensor]:
        return [dimwise.sum(self.gather(self._unrounded())[0], 0)]

    def mean(self) -> list[Tensor]:
        means, counts = self.gather(self._unrounded(), self.count())
        return [dimwise.mean(means, 0, weights=counts)]

    def logical(self) -> list[Tensor]:
        own = getattr(dimwise, self.op)(self.local, self.dims, True)
        merge = dimwise.sum if self.op == "count_nonzero" else getattr(dimwise, self.op)
        return [merge(self.gather(own)[0], 0)]

    def variance(self) -> list[Tensor]:
        if self.is_empty:
            own = [self.blank(0, torch.float64)] * 3
        else:
            skips_nan = self.op.startswith("nan")
            own = call(
                "_moments", self.local, self.dims, 0, True, self.weights, None, True, skips_nan
            )
        if self.local.is_complex():
            own = [own[0], *(part.to(torch.complex128) for part in own[1:])]
        deviations, means, residuals, counts = self.gather(*own, self.count())

        # Two points with half its weight stand for each shard. They are measured from the mean, so
        # that a large offset cannot round its deviation away.
        mean = dimwise.mean(means, 0, weights=counts)
        origin = torch.where(mean.isfinite(), mean.detach(), 0)
        offsets = (means - origin) + residuals
        centre = self.options.get("mean")
        unbiased, correction = self.options.get("unbiased"), self.options.get("correction")
        correction = (
            int(unbiased) if unbiased is not None else 1 if correction is None else correction
        )
        total = counts.sum(0).detach()
        if self.weights is not None:  # whose rounding the float64 counts would not be allowed
            least = correction * (1 + _C.rounding_of_weights(self.weights.dtype))
            counts = counts * torch.where(
                (correction < total) & (total <= least), correction / total, 1
            )
            total = torch.where(total <= least, correction, total)
        spread = (dimwise.std if "std" in self.op else dimwise.var)(
            torch.cat([offsets - deviations, offsets + deviations]),
            0,
            correction=correction,
            weights=torch.cat([counts, counts]) / 2,
            mean=None if centre is None else as_tensor(centre, origin).to(origin.dtype) - origin,
        )
        if self.op.startswith("nan"):
            spread = spread.masked_fill(total <= correction, math.nan)
        return [spread, mean] if self.op.endswith("_mean") else [spread]

    def _extreme(
        self, own: Tensor, values: Callable[[], Tensor], merge: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Merges extremes so that ties share the gradient by element, and not by shard."""
        (found,) = self.gather(own)
        result = merge(found)
        if found.requires_grad:
            with torch.no_grad():
                wins = (values() == result) | (values().isnan() & result.isnan())
                (ties,) = self.gather(dimwise.sum(wins, self.dims, True, dtype=torch.float64))
            shares = ties / ties.sum(0).clamp_min(1)
            found.register_hook(lambda grad: (grad.sum(0) * shares).to(grad.dtype))  # type: ignore[no-untyped-call]
        return result

    def extremes(self) -> list[Tensor]:
        sides = {"aminmax": ["amin", "amax"], "min": ["amin"], "max": ["amax"]}.get(
            self.op, [self.op]
        )
        return [self._side(side) for side in sides]

    def _side(self, op: str) -> Tensor:
        function, dtype, is_max = getattr(dimwise, op), self.local.dtype, op.endswith("max")
        if not self.is_empty:
            own = function(self.local, self.dims, True)
        elif dtype.is_floating_point:
            own = self.blank(
                math.nan if op.startswith("nan") else -math.inf if is_max else math.inf, dtype
            )
        elif dtype == torch.bool:
            own = self.blank(not is_max, dtype)
        else:
            own = self.blank(torch.iinfo(dtype).min if is_max else torch.iinfo(dtype).max, dtype)
        return self._extreme(own, lambda: self.local, lambda found: function(found, 0))

    def norm(self) -> list[Tensor]:
        order = self.options.get("ord", self.options.get("p"))
        order = 2 if order is None or order == "fro" else order
        if self.is_empty:
            own = self.blank(math.inf if order < 0 else 0, torch.float64)
        else:
            own = call("_norm", self.local, order, self.dims, True, None)
        if order == 0:
            return [dimwise.sum(self.gather(own)[0], 0)]
        if math.isinf(order):

            def sizes() -> Tensor:
                return call("_norm", self.local[None], order, 0, False, None)  # type: ignore[no-any-return]

            return [self._extreme(own, sizes, lambda found: dimwise.vector_norm(found, order, 0))]
        return [dimwise.vector_norm(self.gather(own)[0], order, 0)]

    def normalize(self) -> list[Tensor]:
        return [self.local / self.norm()[0].clamp_min(self.options["eps"])]

    def logsumexp(self) -> list[Tensor]:
        leads, excesses = self.gather(*call("_logsumexp", self.local, self.dims, True)[1:])
        top = dimwise.amax(leads.detach(), 0).nan_to_num(0, 0, 0)
        return [top + dimwise.logsumexp((leads.detach() - top) + excesses, 0)]


MERGES: dict[str, Callable[[Reduction], list[Tensor]]] = {
    op: merge
    for merge, ops in {
        Reduction.total: "sum nansum",
        Reduction.mean: "mean nanmean",
        Reduction.logical: "count_nonzero any all",
        Reduction.variance: "var std var_mean std_mean nanvar nanstd",
        Reduction.extremes: "amax amin aminmax max min nanmax nanmin",
        Reduction.norm: "vector_norm norm",
        Reduction.normalize: "normalize",
        Reduction.logsumexp: "logsumexp",
    }.items()
    for op in ops.split()
}
