"""Promotions that overlap, step by step."""

import pytest

from tidyrl.tracking.store import Store
from tidyrl.tracking.succession import Succession


@pytest.fixture
def start(project):
    project.mlflow.create_registered_model("it's")

    def start():
        (succession := Succession(Store(), "it's", "champion")).find_holder()
        return succession

    return start


def claim(succession):
    client = succession.store.client
    return int(client.create_model_version("it's", "s3://x", tags=succession.claim()).version)


def test_of_two_claims_on_one_holder_the_first_holds(start):
    one, other = start(), start()
    first, second = claim(one), claim(other)
    assert (other.take(second), one.take(first), start().holder) == (False, True, first)
    assert len(one.store.client.search_model_versions()) == 1


def test_a_stalled_or_killed_claim_is_carried_out_and_undoes_nothing(start):
    stalled = start()
    first = claim(stalled)
    later = start()
    assert later.holder == first
    assert later.take(second := claim(later))
    assert (stalled.take(first), start().holder) == (True, second)


def test_a_rollback_stays_and_can_be_succeeded(start):
    for _ in range(2):
        (succession := start()).take(claim(succession))
    succession.store.client.set_registered_model_alias("it's", "champion", "1")
    succession = start()
    assert succession.holder == 1
    assert (succession.take(claim(succession)), start().holder) == (True, 3)
