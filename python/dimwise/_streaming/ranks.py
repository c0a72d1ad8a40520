"""Whose data a Moments holds in a job of several ranks, and how the ranks pool theirs.

A state is either whole, or one rank's share. The `version` buffer says which, so the answer travels
with the state through DistributedDataParallel's broadcasts and through checkpoints. It has no
buffer of its own, since torch.distributed.checkpoint cannot open a checkpoint that lacks a key.
docs/moments.md gives the bits.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from dimwise._core.dispatch import call
from dimwise._streaming.state import require

WHOLE, SHARE = 1, 2  # the two stored formats
_FORMAT_BITS, _RANK_BITS = 4, 18
_HOLDER_END = 1 << (_FORMAT_BITS + 2 * _RANK_BITS)
_FINGERPRINTS = 8_388_593  # the largest prime that fits the remaining 23 bits
_IS_AVAILABLE = dist.is_available()


def this_holder() -> int:
    """The low bits of `version` for this rank's share, or WHOLE in a job of one process."""
    world = dist.group.WORLD if _IS_AVAILABLE and dist.is_initialized() else None
    if world is None or (ranks := world.size()) == 1:
        return WHOLE
    return SHARE + (((ranks << _RANK_BITS) + world.rank()) << _FORMAT_BITS)


def holder_in(version: Any) -> Any:
    return version % _HOLDER_END


def rank_and_ranks(version: int) -> tuple[int, int] | None:
    """The rank and the world size in a share's `version`, or None if it is not a share's."""
    place, form = divmod(holder_in(version), 1 << _FORMAT_BITS)
    ranks, rank = divmod(place, 1 << _RANK_BITS)
    return (rank, ranks) if version > 0 and form == SHARE and rank < ranks else None


def fingerprint_of(state: Tensor, version: Tensor) -> Tensor:
    """A fingerprint of the data that was whole when this rank got it, or 0 if there was none.

    Two ranks with the same fingerprint have loaded one checkpoint, or gone on from one reduction.
    """
    residues = state.view(torch.int64) % _FINGERPRINTS
    of_state = (residues.sum() % _FINGERPRINTS + 1) * (state[0] > 0).any()
    return torch.where(version == WHOLE, of_state, version // _HOLDER_END)


def version_of_share(holder: int, fingerprint: Tensor) -> Tensor:
    return holder + fingerprint % (_FINGERPRINTS + 1) * _HOLDER_END


def gathered(tensor: Tensor, group: "dist.ProcessGroup | None") -> Tensor:
    """Every rank's tensor, stacked along a new first dim."""
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, tensor, group)
    return torch.stack(parts)


def pooled_batches(batch: Tensor, state: Tensor, group: "dist.ProcessGroup | None") -> Tensor:
    """The ranks' batches as one state. The same collective checks that their states agree."""
    # Comparing the count and the sum of squares is enough. Different processors may round the sum
    # differently, hence the tolerance.
    everything = gathered(torch.cat([batch, state[:1], state[5:6]]), group)
    counts, squares = everything[:, -2], everything[:, -1]
    require(
        (counts == counts[0]) & squares.isclose(squares[0], 1e-6, 0, equal_nan=True),
        "Moments: with sync=True every rank must hold the same data, but they differ. "
        "Load one checkpoint on every rank, and call reset() and merge() on every rank",
    )
    return pooled(everything[:, :-2])


def pooled(states: Tensor) -> Tensor:
    """Merges states along their first dim, in a tree that is the same on each rank."""
    states = states.movedim(0, 1)
    while (count := states.shape[1]) > 1:
        half = count // 2
        merged = call("_merge_moments", states[:, half : 2 * half], states[:, :half])
        states = torch.cat([merged, states[:, 2 * half :]], 1)
    return states[:, 0]


class GroupReference:
    """Holds a process group. Copies of a Moments share the group, and a pickle drops it."""

    def __init__(self, group: "dist.ProcessGroup | None", is_lost: bool = False) -> None:
        self.group, self.is_lost = group, is_lost

    def __deepcopy__(self, memo: object) -> "GroupReference":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupReference, (None, self.is_lost or self.group is not None)

    def get(self) -> "dist.ProcessGroup | None":
        if self.is_lost:
            raise RuntimeError(
                "Moments: a process_group cannot be pickled, so this one has lost it. Make a new "
                "Moments with the group, and load this one's state_dict into it"
            )
        return self.group
