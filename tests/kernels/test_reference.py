"""The check that the other tests rest on."""

import numpy as np
import pytest
import torch

from reference.accuracy import Exact, assert_accurate
from tensors import FLOATS


@pytest.mark.parametrize("dtype", FLOATS)
def test_no_slack_means_exact(dtype):
    one_ulp_off = torch.tensor(1 + torch.finfo(dtype).eps, dtype=dtype)
    assert_accurate(one_ulp_off, Exact(np.longdouble(1)))
    with pytest.raises(AssertionError, match="is 1 ulp from"):
        assert_accurate(one_ulp_off, Exact(np.longdouble(1), slack=0))
