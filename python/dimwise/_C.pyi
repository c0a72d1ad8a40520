from typing import Any

instruction_set: str
available_instruction_sets: list[str]

def substitute_cpu_kernels(address: int, /) -> None: ...

class Op:
    def __init__(self, name: str, overload: str, /) -> None: ...
    def call(self, arguments: tuple[object, ...], /) -> Any: ...
