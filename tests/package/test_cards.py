"""Cards that a build has no kernels for. A stand-in for the CUDA runtime says what the card is."""

import subprocess

import pytest

import dimwise as dw
from dimwise._core.extension import BUILD
from processes import ROOT, python

needs_cuda_build = pytest.mark.skipif(not dw._C.has_cuda_kernels, reason="built without CUDA")


def compile_cpp(folder, source, *flags):
    (folder / "source.cpp").write_text(source)
    command = ["c++", "-std=c++20", f"-I{ROOT / 'csrc'}", *flags, "source.cpp", "-o", "built"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "built"


def test_which_cards_a_build_runs_on(tmp_path):
    program = compile_cpp(
        tmp_path,
        """#include "core/architectures.h"
        int main(int, char** given) {
          return dimwise::runs_on_card(given[1], std::stoi(given[2]), std::stoi(given[3]));
        }""",
    )
    for built, card, driver_reads_ptx, runs in (
        ("80-real", 89, True, True),
        ("86-real", 80, True, False),
        ("80-real", 90, True, False),
        ("80-real 80-virtual", 75, True, False),
        ("80-real 80-virtual", 120, True, True),
        ("80-real 80-virtual", 120, False, False),
        ("75-real 100-real", 103, False, True),
    ):
        done = subprocess.run([program, built, str(card), str(int(driver_reads_ptx))], check=False)
        assert done.returncode == runs, (built, card)


TRACE = """
import torch, dimwise
from torch._subclasses import FakeTensorMode

with FakeTensorMode():
    x = torch.empty(3, 4, device="cuda")
    with torch.autograd.forward_ad.dual_level():
        for _ in range(2):
            with torch.autograd.profiler.profile() as profile:
                dimwise.cumsum(torch.autograd.forward_ad.make_dual(x, x), 0)
            print(any(event.name == "aten::cumsum" for event in profile.function_events))
"""


@needs_cuda_build
def test_a_card_without_kernels_gets_torch_s_op_and_one_warning(tmp_path):
    def on_card(major, minor):
        runtime = compile_cpp(
            tmp_path,
            f"""extern "C" int cudaDeviceGetAttribute(int* value, int attribute, int) {{
              *value = attribute == 75 ? {major} : {minor};  // 75 is the major capability
              return 0;
            }}""",
            "-shared",
            "-fPIC",
        )
        done = python("-W", "always::UserWarning", "-c", TRACE, LD_PRELOAD=str(runtime))
        assert done.returncode == 0, done.stderr
        return done.stdout.split(), done.stderr.count(f"TORCH_CUDA_ARCH_LIST={major}.{minor} ")

    assert on_card(3, 5) == (["True", "True"], 1)
    built_for = BUILD["cuda"].split()[2].partition("-")[0]
    assert on_card(*divmod(int(built_for), 10)) == (["False", "False"], 0)


@needs_cuda_build
def test_scratch_comes_from_the_allocator_of_cuda_tensors():
    """Which only a card could show. The one that a pluggable allocator replaces is this global."""
    library = next((ROOT / dw.__file__).parent.glob("libdimwise.*"))
    needed = subprocess.run(["nm", "-DCu", library], capture_output=True, text=True, check=True)
    assert "c10::cuda::CUDACachingAllocator::allocator" in needed.stdout
    assert "c10::GetAllocator" not in needed.stdout
