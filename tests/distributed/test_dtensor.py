"""DTensors, on gloo processes that talk over loopback. The checks are in workload.py."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ENVIRONMENT = os.environ | {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": os.pathsep.join([str(HERE.parent), *sys.path]),
}


@pytest.mark.parametrize("mesh", [(2,), (3,), (2, 2)], ids=str)
def test_on_a_mesh(mesh, tmp_path):
    logs = [tmp_path / f"{rank}.log" for rank in range(math.prod(mesh))]
    ranks = []
    try:
        for rank, log in enumerate(logs):
            command = [sys.executable, HERE / "workload.py", tmp_path / "store", rank, *mesh]
            with log.open("w") as file:
                ranks.append(
                    subprocess.Popen(list(map(str, command)), env=ENVIRONMENT, stderr=file)
                )
        codes = [process.wait(600) for process in ranks]
    finally:
        for process in ranks:
            process.kill()
    assert not any(codes), "\n".join(log.read_text()[-3000:] for log in logs)


def test_the_example():
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*launch, *loopback, HERE.parents[1] / "examples/sharded.py"],
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        check=False,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert "deviation of the steps: 1.00" in done.stdout


def test_it_is_loaded_only_when_it_is_needed():
    program = (
        "import sys, torch, dimwise; dimwise.var(torch.ones(3), (0,)); print(list(sys.modules))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "'dimwise'" in loaded
    assert "dimwise._distributed" not in loaded
    assert "torch.distributed.tensor" not in loaded
