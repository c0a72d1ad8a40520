"""How a DTensor lies over its mesh, and the one collective that the ops need."""

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard


def sharded_dim(placement: Placement) -> int | None:
    """None for anything but plain shards, which the ops first make replicas of."""
    return placement.dim if type(placement) is Shard else None


def as_dtensor(tensor: Tensor, mesh: DeviceMesh) -> DTensor:
    """A plain tensor counts as the same on every rank."""
    if isinstance(tensor, DTensor):
        return tensor
    return DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim, run_check=False)


def resolved(tensor: Tensor) -> Tensor:
    return tensor.wait() if hasattr(tensor, "wait") else tensor


class Shards:
    """A DTensor that is only ever sharded or replicated, and is whole along `whole_dims`."""

    def __init__(self, tensor: DTensor, whole_dims: tuple[int, ...] = ()) -> None:
        self.mesh, self.shape = tensor.device_mesh, tensor.shape
        found = [sharded_dim(placement) for placement in tensor.placements]
        self.dims = [None if dim in whole_dims else dim for dim in found]  # one for each mesh dim
        self.local = self.local_part(tensor, list(range(tensor.dim())))

    def local_part(self, tensor: Tensor, dims: list[int], alike: tuple[int, ...] = ()) -> Tensor:
        """What this rank needs of a tensor whose dims run along `dims` of this one, or broadcast.

        The shards of `alike` all do the same with it, so their gradients are not added up.
        """
        placements: list[Placement] = []
        gradients: list[Placement] = []
        for dim in self.dims:
            own = dims.index(dim) if dim in dims else None
            if (
                dim is not None
                and dim not in alike
                and own is not None
                and tensor.shape[own] == self.shape[dim]
            ):
                placements.append(Shard(own))
                gradients.append(Shard(own))
            else:
                placements.append(Replicate())
                gradients.append(Replicate() if dim is None or dim in alike else Partial())
        spread = as_dtensor(tensor, self.mesh)
        if list(spread.placements) != placements:
            spread = spread.redistribute(placements=placements)
        return resolved(spread.to_local(grad_placements=gradients))

    def splits(self, dims: tuple[int, ...]) -> list[int]:
        """The mesh dims that cut any of `dims`."""
        return [mesh_dim for mesh_dim, dim in enumerate(self.dims) if dim in dims]

    def along(self, dim: int) -> tuple[list[int], int]:
        """The lengths of the shards of a dim, in order, and which of them is here."""
        lengths, here = [self.shape[dim]], 0
        for mesh_dim in self.splits((dim,)):
            count = self.mesh.size(mesh_dim)
            full = [-(-length // count) for length in lengths]
            lengths = [
                max(0, min(size, length - i * size))
                for length, size in zip(lengths, full, strict=True)
                for i in range(count)
            ]
            here = here * count + self.mesh.get_local_rank(mesh_dim)
        return lengths, here

    def gather(self, dims: tuple[int, ...], *states: Tensor, used_alike: bool) -> list[Tensor]:
        """Each state, stacked with those of the other shards of `dims`, in order.

        The states have one shape, and travel together. `used_alike` says that every rank goes on to
        compute the same thing, so that their gradients need not be added up.
        """
        packed = torch.stack(states)[None]
        is_complex, is_bool = packed.is_complex(), packed.dtype == torch.bool
        packed = torch.view_as_real(packed) if is_complex else packed.byte() if is_bool else packed
        for mesh_dim in reversed(self.splits(dims)):
            placements: list[Placement] = [Replicate()] * self.mesh.ndim
            placements[mesh_dim] = Shard(0)
            gradients: list[Placement] = [Replicate()] * self.mesh.ndim
            gradients[mesh_dim] = Replicate() if used_alike else Partial()
            spread = DTensor.from_local(packed, self.mesh, placements, run_check=False)
            packed = resolved(spread.full_tensor(grad_placements=gradients))
        packed = (
            torch.view_as_complex(packed) if is_complex else packed.bool() if is_bool else packed
        )
        return [
            stacked if state.is_complex() else stacked.real
            for state, stacked in zip(states, packed.unbind(1), strict=True)
        ]

    def result(self, local: Tensor, like: Tensor, reduced: tuple[int, ...]) -> DTensor:
        """The DTensor that `like` describes, without the `reduced` dims or with size 1 there."""
        dropped = reduced if like.dim() < len(self.shape) else ()
        placements = [
            Replicate()
            if dim is None or dim in reduced
            else Shard(dim - sum(d < dim for d in dropped))
            for dim in self.dims
        ]
        local = (local.squeeze(dropped) if local.dim() > like.dim() else local).to(like.dtype)
        stride = torch.empty(like.shape, device="meta").stride()
        return DTensor.from_local(
            local.contiguous(),
            self.mesh,
            placements,
            run_check=False,
            shape=like.shape,
            stride=stride,
        )
