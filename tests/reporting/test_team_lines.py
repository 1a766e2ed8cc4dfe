"""The lines by team add up to the report's own count of runs."""

import opskit
from tests.helpers.scenario import Scenario


def test_every_run_is_in_a_line_under_the_name_that_the_tally_gives_it():
    s = Scenario().dag("ownerless", owner=None).simple_run("06:00", state="failed")
    s.dag("green").run("06:00", "06:10").task("load", "06:00", "06:10", "failed")
    report = opskit.Report(s.history("07:00"))
    report.add_teams()
    [block] = report.sections[-1].blocks
    assert [item.title for item in block.rows] == ["(none): 1 run · 1 failed", "data: 1 run · 1 hid a failure"]
