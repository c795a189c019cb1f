import pytest

from waflnet.attacker.attacks.tailored import _strongest


@pytest.mark.parametrize("last", [1 / 64, 0.3, 2.9, 20, 64])
@pytest.mark.parametrize("harm", [lambda gamma: gamma * (gamma < 3), lambda gamma: min(gamma, 3)])
def test_a_search_from_any_last_answer_ends_where_the_whole_search_does(harm, last):
    assert _strongest(harm, 64, last) == _strongest(harm, 64) == pytest.approx(3.4, abs=0.65)


def test_an_answer_that_still_holds_takes_eight_simulations():
    tried = []
    _strongest(lambda gamma: tried.append(gamma) or gamma * (gamma < 3), 64, 2.9)
    assert len(tried) == 8
