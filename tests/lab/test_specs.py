import pytest

import parsgd
from parsgd import Hogwild, Sequential
from parsgd.lab.design import specs


def test_specs():
    assert specs.parse("strategy", "Buffered_Hogwild:period=8,rule=saga") == parsgd.BufferedHogwild(
        8, rule=parsgd.SAGA()
    )
    assert specs.parse("strategy", "sequential:rule=momentum(beta=0.5),batch-size=4") == Sequential(
        4, rule=parsgd.Momentum(0.5)
    )
    assert specs.parse("strategy", "hogwild:atomic") == Hogwild(True)
    assert specs.parse("step", "inverse-time:step=1e-2") == parsgd.schedules.InverseTime(0.01)
    for text, cause in (
        ("hogwlid", "did you mean 'hogwild'"),
        ("locked:read=true", "did you mean 'reads'"),
        ("locked:reads=maybe", "True or False"),
    ):
        with pytest.raises(ValueError, match=cause):
            specs.parse("strategy", text)
