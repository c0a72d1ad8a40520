"""Decides whether a Moments may load a state_dict, before any of it is written."""

import torch
from torch import Tensor

from dimwise._core.sums_of_powers import SumsOfPowers
from dimwise._streaming import ranks


def refusal(
    state: object, version: object, own: Tensor, prefix: str, name: str, sync: bool, assign: bool
) -> str | None:
    """Why the Moments called `name`, whose state is `own`, cannot load these two entries."""
    if not (isinstance(state, Tensor) and isinstance(version, Tensor)):
        return f"{name} needs both {prefix}state and {prefix}version, as tensors"
    if version.shape != ():
        return f"{prefix}version must be one number, but has shape {tuple(version.shape)}"
    if not version.is_meta and (reason := _refusal_of_version(version.item(), prefix, sync)):
        return reason
    if (state.shape, state.dtype) != (own.shape, torch.float64):
        return (
            f"{prefix}state is {state.dtype} of shape {tuple(state.shape)}, but that of "
            f"{name} is float64 of shape {tuple(own.shape)}"
        )
    if state.is_meta or version.is_meta:
        if state.is_meta and own.is_meta:
            return None
        return f"{prefix}state is on the meta device, and has no data. Save it after to_empty()"
    if own.is_meta and not assign:
        return (
            f"{name} is on the meta device, and would drop the data in {prefix}state. "
            "Pass assign=True, or call to_empty() first"
        )
    if flaw := SumsOfPowers(state).flaw():
        return (
            f"{prefix}state has {flaw}, which no data gives. Load one that a Moments saved, and "
            "that has not been averaged or edited"
        )
    return None


def _refusal_of_version(version: complex, prefix: str, sync: bool) -> str | None:
    if version == ranks.WHOLE:
        return None
    if not isinstance(version, int) or (place := ranks.rank_and_ranks(version)) is None:
        return (
            f"{prefix}version is {version}, but this dimwise reads Moments of format 1, "
            "and a rank's share in format 2"
        )
    if ranks.holder_in(version) == ranks.this_holder() and not sync:
        return None
    return (
        f"{prefix}state has only the data of rank {place[0]} of {place[1]}, so only that rank can "
        "load it, and with sync=False. Save a Moments(sync=True) or the result of all_reduced(), "
        f"which have every rank's data. To load this part all the same, set {prefix}version to "
        "torch.tensor(1)"
    )
