"""Runs any op through its state ops: cut into parts, taken in apart, merged and finished."""

import itertools

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dimwise._core.registry import by_name, traits
from tensors import as_tuple

ops = torch.ops.dimwise


def uneven(length):
    """Where parts start and end. The first, the last and one between are empty."""
    return [0, 0, min(1, length), (length + 1) // 2, (length + 1) // 2, length, length]


def in_three(length):
    return [0, length // 7, length // 2 + 1, length]


class Part:
    """One part's arguments, and the state ops on them."""

    def __init__(self, op, arguments, whole, spans):
        self.overload, self.whole = op.state_overload, list(whole)
        self.origin = [spans.get(d, (0, 0))[0] for d in range(len(whole))]
        self.arguments = dict(arguments)
        for name, value in arguments.items():
            if isinstance(value, torch.Tensor) and name != op.per_slice:
                piece = value[(None,) * (len(whole) - value.dim())]
                for d, (start, end) in spans.items():
                    piece = piece.narrow(d, start, end - start) if self.spans(piece, d) else piece
                self.arguments[name] = piece if value.dim() else value

    def spans(self, value, dim):
        return value.shape[dim] == self.whole[dim]

    def _call(self, packet, *states):
        # By position, since `self` cannot be a keyword.
        overload = getattr(packet, self.overload)
        formals = overload._schema.arguments[len(states) + 2 :]
        args = [self.arguments[f.name] for f in formals if not f.kwarg_only]
        kwargs = {f.name: self.arguments[f.name] for f in formals if f.kwarg_only}
        return overload(*states, self.whole, self.origin, *args, **kwargs)

    def state(self):
        return self._call(ops._state)

    def merge(self, states):
        return self._call(ops._merge, states)

    def finish(self, state):
        return as_tuple(self._call(ops._finish, state))


def merged(parts):
    """As a tree, of which one branch may be empty."""
    states, last = torch.stack([part.state() for part in parts]), parts[-1]
    return last.merge(torch.stack([last.merge(branch) for branch in states.tensor_split([2])]))


def reduce_parts(parts):
    return parts[-1].finish(merged(parts))


def normalise_parts(parts, like):
    state, result = merged(parts), None
    for part in parts:
        (piece,) = part.finish(state)
        result = piece.new_empty(like.shape) if result is None else result
        result[tuple(slice(o, o + n) for o, n in zip(part.origin, piece.shape, strict=True))] = (
            piece
        )
    return (result,)


def scan_parts(parts, dim, backwards):
    met = parts[::-1] if backwards else parts
    states = torch.stack([part.state() for part in met])
    pieces = [
        part.finish(torch.cat([part.merge(states[:i]), part.merge(states[: i + 1])], -1))
        for i, part in enumerate(met)
    ]
    in_order = pieces[::-1] if backwards else pieces
    return tuple(torch.cat(result, dim) for result in zip(*in_order, strict=True))


class InParts(TorchDispatchMode):
    """Computes each op that has a state from parts, cut along every dim of its slices."""

    def __init__(self, cuts=uneven):
        super().__init__()
        self.cuts, self.calls = cuts, 0

    def __torch_dispatch__(self, overload, types, args=(), kwargs=None):
        if overload.namespace != "dimwise":
            return overload(*args, **(kwargs or {}))
        self.calls += 1
        op = traits(overload.name().removeprefix("dimwise::"))
        arguments = by_name(overload, args, kwargs or {})
        whole = whole_shape(op, arguments)
        dims = sorted(op.dims(arguments["dim"], len(whole)))
        spans = itertools.product(*(itertools.pairwise(self.cuts(whole[d])) for d in dims))
        parts = [Part(op, arguments, whole, dict(zip(dims, span, strict=True))) for span in spans]
        if op.extent == "scan":
            results = scan_parts(parts, dims[0], op.is_reversed(arguments))
        elif op.extent == "normalise":
            results = normalise_parts(parts, arguments["self"])
        else:
            results = reduce_parts(parts)
        return results if len(results) > 1 else results[0]


def whole_shape(op, arguments):
    if op.partner is None:
        return arguments["self"].shape
    subject = arguments.get(op.subject, arguments.get("self"))
    return torch.broadcast_shapes(subject.shape, arguments[op.partner].shape)


def in_parts(function, *args, cuts=uneven, **kwargs):
    with InParts(cuts) as mode:
        results = function(*args, **kwargs)
    assert mode.calls == 1
    return results
