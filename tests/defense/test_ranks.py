"""The compiled rules that sort each coordinate, against NumPy's sort."""

import numpy as np
import pytest
import torch

from waflnet.defense.common import ranks
from waflnet.defense.common.ranks import mean_of_ranks


@pytest.mark.parametrize("around_median", [False, True])
def test_any_size_and_ties_give_what_a_sort_gives(around_median):
    rng = np.random.default_rng(0)
    for rows in [*range(1, 36), 100]:
        count, columns = rows - 2 * int(rng.integers((rows + 1) // 2)), int(rng.integers(1, 200))
        values, own = rng.normal(size=(rows, columns)).round(1), rng.normal(size=columns)
        values, own = (array.astype(np.float32).astype(np.float64) for array in (values, own))
        kept = np.sort(values, 0)
        if around_median:
            kept = np.take_along_axis(kept, abs(kept - np.median(kept, 0)).argsort(0, kind="stable"), 0)
        kept = kept[:count] if around_median else kept[(rows - count) // 2 :][:count]
        used, squares = (kept.min(0) <= values) & (values <= kept.max(0)), (values - own) ** 2

        tensors = (torch.from_numpy(array).float() for array in (values, own))
        mean, shares = mean_of_ranks(*tensors, count, around_median)
        assert mean.tolist() == kept.mean(0).astype(np.float32).tolist()
        assert shares.numpy() == pytest.approx((squares * used / used.sum(0)).sum(1) / squares.sum(1))


def test_values_that_are_not_finite_are_trimmed():
    models = torch.tensor([[torch.nan, 1], [1, -torch.inf], [2, 2], [3, torch.inf], [4, 3]])
    assert mean_of_ranks(models, torch.zeros(2), 3)[0].tolist() == [3, 2]


@pytest.mark.parametrize("columns", [1, 257, 3000])
def test_a_servers_threads_change_no_bit(columns, monkeypatch):
    monkeypatch.setattr(ranks, "FOR_A_THREAD", 1)
    own, *models = torch.randn(8, columns, generator=torch.Generator().manual_seed(0))
    alone, shared = (mean_of_ranks(torch.stack(models), own, 3, at_server=each) for each in (False, True))
    assert torch.equal(alone[0], shared[0])
    torch.testing.assert_close(alone[1], shared[1], rtol=1e-12, atol=0)
