"""torch's own ops on a Named, each by one of a few rules for its names."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dimwise._core.dispatch import as_list
from dimwise._named.broadcasting import check_sizes, combine, joint_names
from dimwise._named.calls import unwrap_checked
from dimwise._named.names import Names, positions_of, resolved, without
from dimwise._named.tensor import (
    RULES,
    Named,
    Rule,
    aligned_with,
    broadcastable,
    input_of,
    unwrapped,
    wrap,
)
from dimwise._named.writing import copied_if_overlapping, write

_Function = Callable[..., Any]
_Args = tuple[Any, ...]
_Kwargs = dict[str, Any]

_POINTWISE = """
    abs absolute acos acosh add addcdiv addcmul angle arccos arccosh arcsin arcsinh arctan arctan2
    arctanh asin asinh atan atan2 atanh bernoulli bitwise_and bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor ceil clamp clamp_max clamp_min clip complex conj
    conj_physical copysign cos cosh deg2rad digamma div divide eq erf erfc erfinv exp exp2 expm1 fix
    float_power floor floor_divide fmax fmin fmod frac frexp gcd ge greater greater_equal gt
    heaviside hypot i0 igamma igammac imag isclose isfinite isinf isnan isneginf isposinf isreal lcm
    ldexp le lerp less less_equal lgamma log log10 log1p log2 logaddexp logaddexp2 logical_and
    logical_not logical_or logical_xor logit lt masked_fill maximum minimum mul multiply mvlgamma
    nan_to_num ne neg negative nextafter not_equal polar polygamma positive pow rad2deg real
    reciprocal remainder round rsqrt rsub sgn sigmoid sign signbit sin sinc sinh square sub subtract
    tan tanh true_divide trunc where xlogy

    celu dropout elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid mish relu
    relu6 rrelu selu silu softplus softshrink softsign tanhshrink threshold

    bfloat16 bool byte cdouble cfloat char clone contiguous cpu cuda detach double float half int
    long pin_memory resolve_conj resolve_neg short
    empty_like full_like ones_like rand_like randint_like randn_like zeros_like

    __and__ __floordiv__ __lshift__ __or__ __rdiv__ __rfloordiv__ __rmod__ __rpow__ __rshift__
    __rsub__ __xor__ __eq__
""".split()  # noqa: SIM905
_ONLY_IN_PLACE = ("copy_", "fill_", "normal_", "requires_grad_", "uniform_", "zero_")
_NOT_POINTWISE_IN_SPECIAL = ("log_softmax", "logsumexp", "softmax")

# For each op, the position of `dim` among its arguments, and the default `dim` if the op may drop
# that dim.
_ALONG_A_DIM: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("softmax", "log_softmax", "softmin", "glu", "sort", "argsort"), (1, None)),
    **dict.fromkeys(("narrow", "select", "gather", "index_select"), (1, None)),
    **dict.fromkeys(("topk", "roll", "chunk", "split", "tensor_split"), (2, None)),
    **dict.fromkeys(("take_along_dim", "repeat_interleave"), (2, None)),
    **dict.fromkeys(("fft_fft", "fft_ifft", "fft_rfft", "fft_irfft"), (2, None)),
    "unbind": (1, 0),
    "mode": (1, -1),
    "flip": (1, None),
}

# Layers and masks that go by position, and whose result has the dims of their input.
_NORMS = ("batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm")
_BY_POSITION = """
    avg_pool1d avg_pool2d conv1d conv2d conv3d max_pool1d max_pool2d pad tril triu
""".split()  # noqa: SIM905

# These return no tensor.
_DESCRIBING = ("dim", "is_complex", "is_floating_point", "item", "numel", "numpy", "tolist")


def _named(results: Any, names: Names) -> Any:
    if isinstance(results, Tensor):
        return wrap(results, names)
    if isinstance(results, (tuple, list)):
        return type(results)([wrap(result, names) for result in results])
    return results


def _broadcast(op: str, function: _Function, args: _Args, kwargs: _Kwargs, names: Names) -> Any:
    values = [broadcastable(op, v, names) if isinstance(v, Named) else v for v in args]
    options = kwargs and {
        k: broadcastable(op, v, names) if isinstance(v, Named) else v for k, v in kwargs.items()
    }
    try:
        return function(*values, **options)
    except RuntimeError:
        check_sizes((*args, *kwargs.values()))
        raise


def _pointwise(op: str, function: _Function, args: _Args, kwargs: _Kwargs) -> Any:
    """The operands broadcast by name."""
    if len(args) == 1 and not kwargs:
        if op == "where":
            raise TypeError("where(): a lone condition gives indices; call it on x.tensor")
        return _named(function(args[0]._view), args[0]._names)
    if len(args) == 2 and not kwargs and isinstance(args[0], Named) and isinstance(args[1], Named):
        return combine(function, *args)
    operands = (*args, *[v for k, v in kwargs.items() if k != "out"]) if kwargs else args
    names, out = joint_names(operands), kwargs.get("out")
    if out is not None:
        unwrap_checked(op, "out", out, names)
    results = _broadcast(op, function, args, kwargs, names)
    if out is None:
        return _named(results, names)
    return out if isinstance(out, Named) else Named(out, names)


def _in_place(op: str, function: _Function, args: _Args, kwargs: _Kwargs) -> Any:
    """Broadcasts the other operands to the first, which may be a plain tensor with no dims."""
    if len(args) == 2 and not kwargs and isinstance(args[0], Named):
        write(op, function, *args)
        return args[0]
    operands = (*args, *kwargs.values())
    joint_names(operands)
    target = wrap(args[0], ()) if args and isinstance(args[0], Tensor) else input_of(op, args)
    view, names = target._view, target._names

    def operand(value: Any) -> Any:
        return copied_if_overlapping(
            view, broadcastable(op, value, names) if isinstance(value, Named) else value
        )

    options = kwargs and {k: operand(v) for k, v in kwargs.items()}
    try:
        function(view, *map(operand, args[1:]), **options)
    except RuntimeError:
        check_sizes(operands)
        raise
    return args[0]


def _along_a_dim(op: str, function: _Function, args: _Args, kwargs: _Kwargs) -> Any:
    """The dim may be a name. If the result has one dim fewer, that name is dropped."""
    x, (at, dim) = input_of(op, args), _ALONG_A_DIM[op]
    names, values = x._names, [x._view, *args[1:]]
    if op == "flip" and len(args) > 1:  # Tensor.flip also takes its dims as separate arguments.
        values[1:] = [[d for each in args[1:] for d in as_list(each)]]
    if len(values) > at:
        dim = values[at] = resolved(op, values[at], names)
    for key in ("dim", "dims") if kwargs else ():
        if key in kwargs:
            dim = resolved(op, kwargs[key], names)
            kwargs = {**kwargs, key: as_list(dim) if key == "dims" else dim}

    if op in ("gather", "take_along_dim", "index_select", "repeat_interleave"):

        def index(value: Any) -> Any:
            is_like_x = isinstance(value, Named) and op in ("gather", "take_along_dim")
            return aligned_with(op, value, names) if is_like_x else unwrapped(value)

        if dim is None and len(names) > 1:
            raise TypeError(f"{op}(): needs a dim, or it would flatten {names}")
        values, kwargs = [index(v) for v in values], {k: index(v) for k, v in kwargs.items()}
    if kwargs.get("out") is not None:
        raise TypeError(f"{op}(): takes no out with a Named; call it on x.tensor")
    results = function(*values, **kwargs)
    first = results if isinstance(results, Tensor) else results[0] if results else x._view
    return _named(
        results,
        names if first.dim() == len(names) else without(names, positions_of(op, dim, names)),
    )


def _check_norm_operands(op: str, operands: _Args, names: Names) -> None:
    """Refuses a Named weight, bias or statistic that position would apply to another dim."""
    for operand in operands:
        if isinstance(operand, Named):
            start = len(names) - operand.ndim if op in ("layer_norm", "rms_norm") else 1
            for at, name in enumerate(operand._names):
                if name is not None and name in names and names.index(name) != start + at:
                    raise RuntimeError(
                        f"{op}(): goes by position, so it would apply {operand._names} to the dims "
                        f"{names[start : start + operand.ndim]} of {names}; reorder with align_to"
                    )


def _by_position(op: str, function: _Function, args: _Args, kwargs: _Kwargs) -> Any:
    names = input_of(op, args)._names
    if op in _NORMS:
        _check_norm_operands(op, (*args[1:], *kwargs.values()), names)
    results = function(
        *[unwrapped(v) for v in args], **{k: unwrapped(v) for k, v in kwargs.items()}
    )
    return _named(results, names)


def _describing(op: str, function: _Function, args: _Args, kwargs: _Kwargs) -> Any:
    return function(input_of(op, args)._view, *args[1:], **kwargs)


def _size(op: str, function: _Function, args: _Args, kwargs: _Kwargs) -> Any:
    x, dim = args[0], args[1] if len(args) > 1 else kwargs.get("dim")
    return function(x._view) if dim is None else function(x._view, resolved(op, dim, x._names))


def _comparing(op: str, function: _Function, args: _Args, kwargs: _Kwargs) -> Any:
    return _broadcast(op, function, args, kwargs, joint_names(args))


def _method(op: str, function: _Function, rule: Rule) -> _Function:
    def method(*args: Any, **kwargs: Any) -> Any:
        return rule(op, function, args, kwargs)

    method.__name__ = method.__qualname__ = op
    method.__doc__ = f"`Tensor.{op}`, with names."
    return method


def _register(rule: Rule, *ops: str) -> None:
    """Makes `rule` handle these ops, as torch functions and as methods of Named."""
    for op in ops:
        RULES[op] = rule
        function: Any = getattr(Tensor, op, None)
        if callable(function) and op[0] != "_":
            setattr(Named, op, _method(op, function, rule))


_register(_pointwise, *_POINTWISE)
_register(
    _pointwise,
    *(f"special_{n}" for n in torch.special.__all__ if n not in _NOT_POINTWISE_IN_SPECIAL),
)
_register(_in_place, *_ONLY_IN_PLACE, *(op + "_" for op in (*_POINTWISE, "sqrt") if op != "detach"))
_register(_in_place, "__iand__", "__ilshift__", "__ior__", "__irshift__", "__ixor__")
_register(_along_a_dim, *_ALONG_A_DIM)
_register(_by_position, *_BY_POSITION, *_NORMS)
_register(_describing, *_DESCRIBING)
_register(_size, "size", "stride")
_register(_comparing, "allclose", "equal")
