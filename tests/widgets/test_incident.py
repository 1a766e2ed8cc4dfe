from pathlib import Path

import pandas as pd
import pytest

import opskit
from opskit.config import Settings
from opskit.history.times import format_moment, parse_moment
from tests.helpers.pages import alerts, choose, clicks, offered, shown, slider_steps
from tests.helpers.scenario import at


@pytest.fixture(scope="module")
def explorer_of(company):
    """Explorers that share one piece of analysis."""
    first = opskit.explore_incident(company)
    return lambda clue: type(first)(first.view.changed(clue=clue))


def incidents(explorer):
    return [one["set"]["choice"] for kind in offered(explorer) for one in kind if "choice" in one.get("set", ())]


@pytest.mark.parametrize(
    "clue",
    [
        "revenue_report",
        "2026-03-14",
        "14 Mar",
        "2026-03-14 02:15",
        "2026-03-14 02:30",
        "14 Mar 03:03 UTC",
        "https://a.example/dags/payments_etl/runs/scheduled__2026-03-14T02%3A15%3A00%2B00%3A00/tasks/x",
        "a.example:8080/dags/payments_etl/grid?dag_run_id=scheduled__2026-03-14T02:15:00+00:00",
    ],
)
def test_an_incident_is_found_from_any_clue(explorer_of, clue):
    assert explorer_of(clue).incident.head.task_id == "load_staging"


def test_the_time_printed_for_an_incident_finds_it(company, explorer_of):
    for incident in explorer_of("").view.situation.incidents:
        assert not incident.head.since or explorer_of(company.format(incident.head.since)).incident is incident


@pytest.mark.parametrize("zone", ["UTC", "America/Chicago", "Asia/Kathmandu", "Europe/Istanbul", "Pacific/Guam"])
def test_a_printed_time_is_read_back(zone):
    hours = pd.date_range(at("2026-11-01 05:30"), periods=4, freq="h")
    for moment in (*hours, at("2026-12-31 23:59"), at("2027-01-01 00:10")):
        assert parse_moment(format_moment(moment, zone), zone, at("2027-01-02 00:00")) == moment
        assert parse_moment(format_moment(moment, zone, seconds=True, year=True), zone) == moment


@pytest.mark.parametrize("text", ["31 Feb 02:00", "14 Mar 02:00 CST", "25:00", "14 Foo"])
def test_a_time_that_cannot_be_is_refused(text):
    with pytest.raises(opskit.OpskitError, match="is not a date or time"):
        parse_moment(text, "UTC", at("03:00"))


@pytest.mark.slow
def test_a_replay_shows_nothing_from_later(explorer_of):
    explorer = choose(explorer_of("orders_etl"), tab="What to re-run")
    assert "never made good" in shown(explorer)
    assert "once the cause is fixed" in shown(choose(explorer, moment="03:03"))
    for tab in explorer.view.tabs():
        text = shown(choose(explorer, tab=tab))
        assert "recovered" not in text.lower() and "15 Mar" not in text, tab


@pytest.mark.slow
def test_the_slider_steps_through_the_events(explorer_of):
    explorer = explorer_of("orders_etl")
    before, first, second, *_, now = slider_steps(explorer)
    assert "This was not yet an incident" in shown(choose(explorer, moment=before))
    assert [shown(choose(explorer, moment=step)).count("failed on try") for step in (first, second)] == [1, 2]
    assert "recovered" in shown(choose(explorer, moment=now))
    assert "outside this History" in alerts(choose(explorer, moment="2020-01-01"))[0]


@pytest.mark.slow
def test_a_moment_that_does_not_show_the_incident_is_not_called_quiet(explorer_of):
    explorer = explorer_of("")
    choose(explorer, choice=next(name for name in incidents(explorer) if "import_error" in name), moment="18 Mar 09:00")
    for tab in explorer.view.tabs().keys() - {"First failure"}:
        assert "does not show this incident" in shown(choose(explorer, tab=tab)), tab


def test_an_import_error_shows_its_traceback(explorer_of):
    explorer = explorer_of("")
    choose(explorer, choice=next(name for name in incidents(explorer) if "import_error" in name), tab="First failure")
    assert "from shop.points import expire_points" in shown(explorer)


@pytest.mark.slow
def test_a_file_opens_on_its_incident_with_its_summary(explorer_of):
    author = explorer_of("")
    for name in incidents(author):
        file = choose(author, choice=name).save("x")
        reader = opskit.explore_incident(opskit.load(file))
        assert reader.incident.head.key == author.incident.head.key
        assert Path("x.opskit.md").read_text() == author.postmortem()
        assert reader.postmortem().split("\n\n")[2:] == author.postmortem().split("\n\n")[2:]


def test_a_file_that_was_cut_short_says_so(explorer_of):
    part = opskit.load(explorer_of("orders_etl").save("x"), dags="fx_rates")
    assert "Load the whole file" in alerts(opskit.explore_incident(part))[0]


@pytest.mark.slow
def test_a_file_has_the_authors_slas_every_try_and_the_diff(company, monkeypatch):
    monkeypatch.setattr("opskit.widgets.incident.code_diff", lambda h, incident: h.logs.remote and "+ a new line")
    author = opskit.explore_incident(company, "orders_etl")
    author.answer({"do": "save"})
    [file] = Path("reports").glob("*/*.opskit")
    assert str(file) in shown(author)
    saved = opskit.load(file, settings=Settings(sla=(opskit.Sla("*", finish_within="1 s"),)))
    assert saved.as_of < at("2026-03-16 00:00")
    assert [sla.promises for sla in saved.slas] == [sla.promises for sla in company.slas]
    reader = choose(opskit.explore_incident(saved), tab="First failure")
    tries = [click for click in clicks(reader) if "attempt" in click]
    assert [f"Starting try {n}" in shown(choose(reader, **one)) for n, one in enumerate(tries, 1)] == [True, True]
    assert "+ a new line" in shown(choose(reader, tab="What changed"))
