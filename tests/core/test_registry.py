import pytest

from waflnet import InputError
from waflnet.attacker.attacks.backdoor import Backdoor
from waflnet.attacker.registry import ATTACKS, build_attack
from waflnet.core.plugins.registry import Spec


def test_a_built_in_class_with_open_options_has_those_of_its_base_class():
    assert ATTACKS.defaults("neurotoxin") == ATTACKS.defaults("backdoor") | {"avoid": 0.05}
    attack = build_attack(Spec(kind="neurotoxin", size="3", avoid=0.1))
    assert (attack.size, attack.avoid) == (3, 0.1)
    with pytest.raises(InputError, match=r"no option 'sise'.*size"):
        build_attack(Spec(kind="neurotoxin", sise=3))


class Mine(Backdoor):
    def __init__(self, **options):
        super().__init__()
        self.options = options


def test_a_users_class_keeps_its_open_options():
    assert build_attack(Spec.model_validate({"kind": Mine, "anything": 1})).options == {"anything": 1}
