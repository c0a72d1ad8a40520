"""The fewest bytes that a case has to move. The GPU's floor and its budgets both start from these.

Forward reads each input once, and writes each result once.

Backward reads the gradient of each floating result once, and writes that of each input once. It
also reads, once, whichever inputs or results the derivative cannot do without:

- A linear op needs no values: `sum`, `cumsum`, `diff` and `gradient`.
- `cummax`, and `median` along a dim, need their indices. The input is smaller but cannot serve,
  because torch lets a program overwrite it before backward.
- `quantile` needs only two positions in each slice, which are not counted.
- Every other op needs its input. That includes the means, windows and groups that skip NaN, which
  must know where it is. For `linear_recurrence`, the input `b` or the result would do equally well.
- Coordinates, labels, offsets and the `a` of a recurrence are always needed.

A statistic that backward could compute again from those, such as a mean, is not part of the least.
The gradient of `sum` is a broadcast view of the incoming one, so it need not be written.
"""

import functools
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from cases import Case, as_tuple, differentiated, inexact

Results = Tensor | tuple[Tensor, ...]

NEED_NO_VALUES = {"sum", "cumsum", "diff", "gradient", "quantile"}
NEED_INDICES = {"cummax", "median"}


def _size(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def _other_inputs(case: Case, call: functools.partial[Any]) -> list[Tensor]:
    unused = "labels" if case.op.startswith("offsets") else "offsets"  # Only torch is given both.
    given = [value for name, value in call.keywords.items() if name != unused]
    return [
        value for value in given + call.keywords.get("spacing", []) if isinstance(value, Tensor)
    ]


def forward_tensors(
    case: Case, call: functools.partial[Any], x: Tensor, results: Results
) -> list[Tensor]:
    """The inputs and results of dimwise's bound `call` of x."""
    return [x, *_other_inputs(case, call), *as_tuple(results)]


def forward_bytes(case: Case, call: functools.partial[Any], x: Tensor, results: Results) -> int:
    return _size(forward_tensors(case, call, x, results))


def backward_bytes(case: Case, call: functools.partial[Any], x: Tensor, results: Results) -> int:
    needed = _other_inputs(case, call)
    if case.function in NEED_INDICES:
        needed.append(as_tuple(results)[1])
    elif case.function not in NEED_NO_VALUES:
        needed.append(x)
    written = [] if case.op == "sum" else differentiated(call, x)
    return _size([*inexact(results), *needed, *written])
