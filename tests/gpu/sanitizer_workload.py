"""For compute-sanitizer: each op once on each kind of layout, checked against its reference."""

import torch

from op_table import DISTINCT
from tensors import misaligned

for op in DISTINCT:
    for shape in [(70, 9), (20_001,), (9001, 3), (301, 44)]:
        for x in (op.input(shape), misaligned(op.input(shape, torch.bfloat16))):
            for options in op.calls(x):
                op.check(x, **options)
print("every result is right")
