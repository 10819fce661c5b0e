"""The key of the tags, and what the chain catches."""

import numpy as np
import pytest

from cuwarden.errors import UsageError
from cuwarden.guard.hardening import harden, rekey
from cuwarden.guard.rewrite.model import UnsafeError
from cuwarden.guard.rewrite.returns import Hooks
from tests.guard.rewrite.attacks import alarm, attacks, cubin, launching
from tests.guard.rewrite.builds import packed
from tests.runtime.builds import emulate, outputs


@pytest.fixture(scope="module")
def plain():
    return cubin("return_recursive", "sm_80")


@pytest.fixture(scope="module")
def keyed(plain):
    return harden(plain, key="first")


def test_a_key_makes_the_output_reproducible_and_none_makes_it_fresh(plain, keyed):
    assert harden(plain, key=b"first").data == keyed.data
    assert len({harden(plain).data, keyed.rekey(), keyed.rekey(), keyed.data}) == 4


def test_rekeying_gives_what_hardening_with_that_key_gives(plain, keyed):
    second = harden(plain, key="second").data
    assert keyed.data != keyed.rekey("second") == second
    assert rekey(packed([keyed.data, plain]), "second") == packed([second, plain])
    np.testing.assert_array_equal(
        outputs(second, launching(2, 9))["out"], outputs(plain, launching(2, 9))["out"]
    )


def test_the_saved_link_of_the_chain_cannot_be_changed(keyed):
    address = attacks("return_recursive", "sm_80")["wild"].index
    assert emulate(keyed.data, launching(address + 1, 1)).status == "trapped"


@pytest.mark.parametrize("linked", [False, True])
def test_a_frame_tag_stops_a_return_to_another_call_site(linked, monkeypatch):
    def no_keeper(*_):
        raise UnsafeError("none is spare")

    monkeypatch.setattr(Hooks, "_keeper", no_keeper)
    plain = cubin("return_recursive", "sm_80", linked)
    result, attack = harden(plain, key="first"), attacks("return_recursive", "sm_80", linked)["alarm"]
    assert "frame-tag" in {site.authentication for site in result.sites}
    data = result.rekey("second")
    assert result.data != data == harden(plain, key="second").data
    np.testing.assert_array_equal(
        outputs(data, launching(2, 9))["out"], outputs(plain, launching(2, 9))["out"]
    )
    for launch in (attack.launch, launching(attack.index + 1, 1)):
        stopped = emulate(data, launch)
        assert (stopped.status, alarm(stopped)) == ("trapped", 0)


def test_an_empty_key_is_refused(plain):
    with pytest.raises(UsageError, match="key"):
        harden(plain, key="")
