"""Groups along sharded dims, whose kernels exchange a state for each group."""

import math
from typing import Any

from torch import Tensor
from torch.distributed.tensor import DTensor

from dimwise._core.dispatch import as_list
from dimwise._core.extension import _C
from dimwise._distributed.call import Call
from dimwise._distributed.higher_order import with_defined_gradient, with_higher_derivatives
from dimwise._distributed.states import call_on_shard
from dimwise._functions.extremes import amax


def _whole(x: Tensor) -> Tensor:
    return x.full_tensor() if isinstance(x, DTensor) else x


def check_values(call: Call) -> None:
    """Checks all the labels or offsets, so that every rank raises before any rank waits."""
    labels, offsets = call.options["labels"], call.options["offsets"]
    if labels is None:
        steps = math.prod(call.shards.shape[d] for d in call.dims)
        _C.check_offsets(call.op.name, _whole(offsets).long().contiguous(), steps)
    elif labels.numel():
        _C.check_labels(call.op.name, _whole(amax(labels)), call.options["num_groups"])


def local_arguments(call: Call) -> dict[str, Any]:
    """The arguments for this rank's shard."""
    shards, options = call.shards, call.options
    local: dict[str, Any] = options | {"offsets": None, "order": None}
    local |= {name: shards.local_part(x) for name, x in call.series().items()}
    if "result" in local:
        along, result = call.dims_of_a_statistic(), local["result"]
        local["result"] = shards.local_part(result, along[len(along) - result.dim() :])
    if options["labels"] is not None:
        return local | {"labels": shards.local_part(options["labels"], call.dims)}
    # Offsets count flat steps. Only the first of the dims is sharded here.
    span, inner = shards.span(call.dims[0]), math.prod(shards.shape[d] for d in call.dims[1:])
    offsets = _whole(options["offsets"]).long() - span.start * inner
    return local | {"offsets": offsets.clamp(0, len(span) * inner)}


def gathered_as_needed(call: Call) -> Call:
    """Marks as whole the dims along which this call cannot run on shards."""
    op = call.op
    # Scans, offsets and the choice of an element go by the steps' flat positions. A shard's are
    # consecutive only if the first of the dims is the only one that is cut.
    picks_an_element = op.row is not None and op.row.result in ("index", "element")
    if op.is_scan_in_groups or picks_an_element or call.options["labels"] is None:
        call = call.whole_along(call.dims[1:])
    if op.selects:
        return call.whole_along(call.dims) if op.ranks else call
    # Gradients, scans and softmax exchange states inside a kernel that has a result for each
    # element. An empty shard would skip that kernel, and the other ranks would wait for it.
    is_per_element = op.row is not None and not op.drops_dim
    needs_all = is_per_element or any(x.requires_grad for x in call.series().values())
    return call.whole_along(call.dims) if needs_all and call.shards.has_empty(call.dims) else call


def _run(call: Call) -> list[DTensor]:
    local, shards = local_arguments(call), call.shards
    if "result" in local or not shards.splits(call.dims):
        results = as_list(call.function(**local))
    else:
        local |= {name: with_defined_gradient(local[name]) for name in call.series()}
        results = as_list(call_on_shard(call.function, shards, call.dims, local))
        results = with_higher_derivatives(results, call.series(), call, _run)
    if call.op.drops_dim:
        shards = call.shards_of_a_statistic(call.likes[0])
    return [shards.result(each, like) for each, like in zip(results, call.likes, strict=True)]


def on_groups(call: Call) -> list[DTensor]:
    """Runs a grouped op on the shards."""
    check_values(call)
    return _run(gathered_as_needed(call))
