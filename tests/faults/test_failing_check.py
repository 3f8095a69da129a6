"""A check that raises, in real workers."""

import pytest

from pipeline.evidence.store import Evidence
from tests.support.faults.outcome import assert_exact, outcome_of

BROKEN = "tests.support.faults.broken_check"


@pytest.mark.long
def test_the_rest_goes_on_and_a_fixed_release_judges_what_was_missed(rig, exports, expected):
    missed = next(a for a in expected.published if a.check == "sensitive_read_by_non_member")
    broken = rig.worker(module=BROKEN, broken_for=missed.principal)
    rig.start("replay", *exports.everything).succeed()
    rig.drain()
    alerts = Evidence(rig.evidence).current_alerts()
    [told] = (alert for alert in alerts if "unjudged" in alert.details)
    assert (told.state, told.owner_source) == ("open", "platform_owner")
    assert told.details["unjudged"]["principals"] == [missed.principal]
    assert missed.id not in {alert.id for alert in alerts}
    assert Evidence(rig.evidence).events.count() == exports.rows
    broken.terminate()

    fixed = rig.worker()
    rig.wait_for(lambda: rig.holder("alerts") is fixed, "the alert consumer")
    rig.finish()
    assert_exact(outcome_of(rig), expected)
