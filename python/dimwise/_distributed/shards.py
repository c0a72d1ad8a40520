"""How a tensor lies over a mesh, and the one collective that the ops need."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard


def _resolved(tensor: Tensor) -> Tensor:
    return tensor.wait() if hasattr(tensor, "wait") else tensor


@dataclass(frozen=True)
class Shards:
    """A shape, and how the dims of a mesh cut it into DTensor's chunks."""

    mesh: DeviceMesh
    shape: tuple[int, ...]
    dims: tuple[int | None, ...]  # the dim that each mesh dim cuts, if any

    @classmethod
    def like(cls, mesh: DeviceMesh, shape: Sequence[int], *operands: object) -> "Shards":
        """Takes each mesh dim's cut from the first operand that it shards along a full-size dim.

        Any placement but a plain `Shard` counts as replicated, and `local_part` redistributes it
        so.
        """
        dims: list[int | None] = [None] * mesh.ndim
        for operand in reversed(operands):
            if not isinstance(operand, DTensor):
                continue
            for mesh_dim, placement in enumerate(operand.placements):
                if type(placement) is Shard:
                    dim = placement.dim + len(shape) - operand.dim()
                    if operand.shape[placement.dim] == shape[dim]:
                        dims[mesh_dim] = dim
        return cls(mesh, tuple(shape), tuple(dims))

    def whole_along(self, dims: Collection[int]) -> "Shards":
        return replace(self, dims=tuple(None if dim in dims else dim for dim in self.dims))

    def resized(self, shape: Sequence[int]) -> "Shards":
        return replace(self, shape=tuple(shape))

    def rearranged(self, dims: Sequence[int | None], shape: Sequence[int]) -> "Shards":
        """The sharding of a tensor whose dim i is our `dims[i]`, or is whole where that is None."""
        cut = [dims.index(d) if d is not None and d in dims else None for d in self.dims]
        return Shards(self.mesh, tuple(shape), tuple(cut))

    def splits(self, dims: Collection[int]) -> list[int]:
        """The mesh dims that cut any of `dims`."""
        return [mesh_dim for mesh_dim, dim in enumerate(self.dims) if dim in dims]

    def spans(self, dim: int) -> list[range]:
        """The steps that each shard of a dim holds, in order."""
        lengths = [self.shape[dim]]
        for mesh_dim in self.splits((dim,)):
            count = self.mesh.size(mesh_dim)
            full = [-(-length // count) for length in lengths]
            lengths = [
                max(0, min(size, length - i * size))
                for length, size in zip(lengths, full, strict=True)
                for i in range(count)
            ]
        ends = itertools.accumulate(lengths, initial=0)
        return list(itertools.starmap(range, itertools.pairwise(ends)))

    def has_empty(self, dims: Collection[int]) -> bool:
        return not all(span for dim in dims for span in self.spans(dim))

    def here(self, dim: int) -> int:
        """The index of this rank's shard in `spans(dim)`."""
        index = 0
        for mesh_dim in self.splits((dim,)):
            index = index * self.mesh.size(mesh_dim) + self.mesh.get_local_rank(mesh_dim)
        return index

    def span(self, dim: int) -> range:
        return self.spans(dim)[self.here(dim)]

    def local_part(
        self, tensor: Tensor, dims: Sequence[int | None] | None = None, alike: Collection[int] = ()
    ) -> Tensor:
        """The part of a tensor that this rank needs. A plain tensor counts as replicated.

        The tensor's dim i runs along our `dims[i]` or broadcasts, and stays whole where that is
        None. By default the last dims align. Along the dims in `alike`, each shard computes the
        whole gradient of the tensor, so the shards' gradients are not summed.
        """
        if dims is None:
            dims = range(len(self.shape) - tensor.dim(), len(self.shape))
        placements: list[Placement] = []
        gradients: list[Placement] = []
        for dim in self.dims:
            if dim is None or dim in alike:
                placements.append(Replicate())
                gradients.append(Replicate())
            elif dim in dims and tensor.shape[dims.index(dim)] == self.shape[dim]:
                placements.append(Shard(dims.index(dim)))
                gradients.append(placements[-1])
            else:
                placements.append(Replicate())
                gradients.append(Partial())
        spread = tensor if isinstance(tensor, DTensor) else self._spread(tensor)
        if list(spread.placements) != placements:
            spread = spread.redistribute(placements=placements)
        return _resolved(spread.to_local(grad_placements=gradients))

    def gather(self, dims: Collection[int], own: Tensor) -> Tensor:
        """`own`, stacked with those of the other shards of `dims`, in order."""
        if own.is_complex():
            return torch.view_as_complex(self.gather(dims, torch.view_as_real(own)))
        if not own.is_floating_point() and own.dtype not in (torch.uint8, torch.int64):
            return self.gather(dims, own[..., None].view(torch.uint8)).view(own.dtype)[..., 0]
        stacked = own[None]
        for mesh_dim in reversed(self.splits(dims)):
            whole = self._spread(stacked, mesh_dim).full_tensor(
                grad_placements=self._on(mesh_dim, Partial())
            )
            stacked = _resolved(whole)
        return stacked

    def placements(self) -> list[Placement]:
        return [Replicate() if dim is None else Shard(dim) for dim in self.dims]

    def of_result(self, like: Tensor, reduced: Collection[int] = ()) -> "Shards":
        """The sharding of a result shaped as `like`, whose `reduced` dims are gone or of size 1."""
        dropped = reduced if like.dim() < len(self.shape) else ()
        dims = [
            None if dim is None or dim in reduced else dim - sum(d < dim for d in dropped)
            for dim in self.dims
        ]
        return Shards(self.mesh, tuple(like.shape), tuple(dims))

    def result(self, local: Tensor, like: Tensor, reduced: Collection[int] = ()) -> DTensor:
        """Makes a DTensor shaped as `like` from this rank's part of it."""
        return self._from_local(
            local.to(like.dtype).contiguous(),
            self.of_result(like, reduced).placements(),
            shape=like.shape,
            stride=torch.empty(like.shape, device="meta").stride(),
        )

    def _on(self, mesh_dim: int | None, placement: Placement) -> list[Placement]:
        return [placement if d == mesh_dim else Replicate() for d in range(self.mesh.ndim)]

    def _spread(self, local: Tensor, mesh_dim: int | None = None) -> DTensor:
        """Wraps a local tensor as a replica, or as a shard of its first dim along `mesh_dim`."""
        return self._from_local(local, self._on(mesh_dim, Shard(0)))

    def _from_local(self, local: Tensor, placements: Sequence[Placement], **layout: Any) -> DTensor:
        spread = DTensor.from_local(local, self.mesh, placements, run_check=False, **layout)
        # from_local() detaches a gradient that it has to move. redistribute() moves it first.
        return spread.redistribute(placements=placements) if spread.requires_grad else spread
