"""`python -m dimwise` describes this build and the machine that it runs on."""

import platform
import re
from pathlib import Path

import torch

from dimwise._core.extension import _C, BUILD


def _huge_page_mode() -> str:
    try:
        modes = Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text()
    except OSError:
        return "not available"
    chosen = re.search(r"\[(\w+)\]", modes)
    return chosen[1] if chosen else modes.strip()


def _describe() -> str:
    cards = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    available = ", ".join(_C.available_instruction_sets)
    rows = {
        "dimwise": f"{BUILD['version']}, compiled by {BUILD['compiler']}",
        "torch": f"{torch.__version__} (built for {BUILD['torch']})",
        "python": platform.python_version(),
        "instruction set": f"{_C.instruction_set} (this processor has {available})",
        "threads": str(torch.get_num_threads()),
        "huge pages": _huge_page_mode(),
        "CUDA": BUILD["cuda"],
        "GPUs": ", ".join(cards) or "none visible",
    }
    return "\n".join(f"{name:<16} {value}" for name, value in rows.items())


if __name__ == "__main__":
    print(_describe())
