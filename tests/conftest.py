import pytest
import torch
from hypothesis import HealthCheck, settings

import dimwise

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_report_header():
    return f"torch {torch.__version__}, instruction set {dimwise._C.instruction_set}"


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
