"""The compiled worker momentum, against its formula in torch."""

import pytest
import torch

from waflnet.core.training.momentum import momentum_step


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_it_follows_the_formula_and_reports_an_overflow(dtype):
    model, stepped, average = torch.randn(3, 1003, dtype=dtype, generator=torch.Generator().manual_seed(0))
    expected = 0.9 * average + 0.1 * (model - stepped) / 0.05
    sent, is_finite = momentum_step(model, stepped, average, 0.9, 0.05)
    torch.testing.assert_close(average, expected)
    torch.testing.assert_close(sent, model - 0.05 * expected)
    assert is_finite
    stepped[-1] = torch.finfo(dtype).max
    assert not momentum_step(model, stepped, average, 0.9, 0.05)[1]
