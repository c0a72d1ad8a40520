"""The pages of freed results that are kept, and a process that is short of memory."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import dimwise as dw
from tensors import assert_identical

pytestmark = pytest.mark.skipif(not Path("/proc/self/smaps_rollup").exists(), reason="reads /proc")


def run(script, under=(), **environment):
    prelude = """
        import re, resource, pytest, torch, dimwise as dw
        def status(field, file="status"):
            text = open("/proc/self/" + file).read()
            return int(re.search(field + r":\\s+(\\d+)", text)[1]) << 10
        x = torch.ones(1).expand(1 << 24)
        dw.var(x)  # starts the threads
    """
    command = [*under, sys.executable, "-c", textwrap.dedent(prelude) + textwrap.dedent(script)]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_under_a_memory_cap():
    script = """
        out, pair = torch.full((3,), 7.0), (torch.empty(0), torch.empty(0, dtype=torch.int64))
        leaf = torch.ones(1, requires_grad=True)
        resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + (100 << 20),) * 2)
        wide = x[:, None].expand(-1, 4)
        for call in (
            lambda: dw.cumsum(wide, 0),
            lambda: dw.cummax(x, 0),  # whose first result fits
            lambda: dw.cummax(x, 0, out=pair),
            lambda: dw.gradient(wide),
            lambda: dw.var(wide[..., None].expand(-1, -1, 2), 2),
            lambda: dw.diff(x, len(x) - 3, out=out),  # for want of scratch
            lambda: dw.var(leaf.expand(1 << 26)).backward(),
        ):
            with pytest.raises(RuntimeError, match="allocate"):
                call()
        assert out.tolist() == [7, 7, 7]

        del pair
        assert dw.cumsum(x, 0)[-1] == len(x)
        torch.ones(80 << 20, dtype=torch.uint8)  # no spare pages are in its way
    """
    run(script, MALLOC_ARENA_MAX="1")  # or a failed malloc reserves 64 MiB for another try


def test_pages_of_a_large_result_are_reused_and_can_be_taken_back():
    run("""
        before = status("VmRSS")
        address = dw.cumsum(x, 0).data_ptr()
        assert status("LazyFree", "smaps_rollup") > 60 << 20
        first, second = dw.cumsum(x, 0), dw.cumprod(x, 0)
        assert first.data_ptr() == address != second.data_ptr()
        assert status("LazyFree", "smaps_rollup") < 4 << 20
        assert first[-1] == len(x) and second[-1] == 1

        del first, second
        other = dw.cumsum(x[: 1 << 23], 0)
        assert status("VmRSS") - before < other.nbytes + (8 << 20)
    """)


def test_spare_pages_can_be_turned_off():
    script = """
        before = status("VmRSS")
        dw.cumsum(x, 0)
        assert status("VmRSS") - before < 8 << 20
    """
    run(script, DIMWISE_SPARE_MEMORY="0")


def test_empty_cache():
    run("""
        before = status("VmRSS")
        kept, _ = dw.cumsum(x, 0), dw.cummax(x, 0)[1][-1].item()
        assert status("VmRSS") - before > 200 << 20
        dw.empty_cache()
        assert status("VmRSS") - before < kept.nbytes + (8 << 20)
        assert kept[-1] == len(x)
    """)


def test_no_page_that_has_seen_a_fork_is_kept():
    """It would be copy-on-write."""
    run("""
        import os
        before = status("VmRSS")
        alive, _ = dw.cumsum(x, 0), dw.cumsum(x, 0)[-1].item()
        child = os.fork()
        del alive
        is_lean = status("VmRSS") - before < 8 << 20
        if child == 0:
            os._exit(not is_lean)
        assert is_lean and os.waitpid(child, 0)[1] == 0
        dw.cumsum(x, 0)
        assert status("LazyFree", "smaps_rollup") > 60 << 20
    """)


# A step of a program whose results are freed before it needs the memory for something else.
STEPS = """
    x = torch.ones(1 << 24)
    for _ in range(3):
        results = [{0}.cumsum(x, 0), {0}.cumprod(x, 0)]
        del results
        torch.ones(1 << 25)
    print(status("VmHWM"))
"""


@pytest.fixture(scope="module")
def peak_in_torch():
    return int(run(STEPS.format("torch")))


@pytest.mark.parametrize(
    ("group", "file"),
    [
        ("4:memory:/pod/box", "memory/pod/memory.limit_in_bytes"),
        ("0::/pod/box", "pod/box/memory.max"),
        ("0::/as/the/host/sees/it", "memory.high"),
    ],
)
def test_under_a_tight_limit_it_needs_no_more_than_torch(group, file, tmp_path, peak_in_torch):
    """The process sees files of our own in the place of the kernel's, in a namespace of its own."""
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    groups, limit = tmp_path / "cgroup", tmp_path / "tree" / file
    groups.write_text(f"7:pids:/other\n{group}\n")
    limit.parent.mkdir(parents=True)
    mounts = 'mount --bind "$0/tree" /sys/fs/cgroup && mount --bind "$0/cgroup" /proc/$$/cgroup'
    under = [*private, "sh", "-c", mounts + ' && exec "$@"', tmp_path]

    limit.write_text(f"{900 << 20}\n")
    assert int(run(STEPS.format("dw"), under)) < peak_in_torch + (8 << 20)
    limit.write_text("max\n")
    assert int(run(STEPS.format("dw"), under)) > peak_in_torch + (60 << 20)


def test_large_result_is_an_ordinary_tensor():
    def large():
        return dw.cumsum(torch.ones(1).expand(1 << 23), 0)

    expected = torch.arange(1.0, (1 << 23) + 1)
    assert_identical(large().resize_(1 << 24)[: 1 << 23], expected)
    assert_identical(large().share_memory_(), expected)
    assert_identical(torch._lazy_clone(large()).add_(0), expected)
    assert_identical(torch.from_numpy(large().numpy()), expected)
