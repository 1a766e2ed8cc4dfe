import csv
import email
import email.policy
import io
import re
import threading
from pathlib import Path

import matplotlib.image
import pandas as pd
import plotly.express as px
import pytest

import opskit
from opskit.reporting import png
from tests.helpers.mailbox import part
from tests.helpers.scenario import Scenario


def standard(h):
    report = opskit.Report(h)
    for add in (report.add_actions, report.add_failures, report.add_slas, report.add_import_errors, report.add_trend):
        add()
    return report


def written(report):
    return email.message_from_bytes(report.publish().eml.read_bytes(), policy=email.policy.default)


def pictures(message):
    return {p["Content-ID"].strip("<>"): p.get_content() for p in message.walk() if p.get_content_type() == "image/png"}


def one_failure(name="load"):
    return (
        Scenario()
        .dag("etl", None, name)
        .run("02:00", "02:10", "failed")
        .task(name, "02:00", "02:10", "failed")
        .history("04:00")
    )


def test_the_email_is_plain_enough_for_any_client(company, mailbox):
    standard(company).publish("ops@example.com")
    [message] = mailbox.messages
    html, text = part(message, "html"), part(message, "plain")
    assert re.match(r"\[demo\] Action needed: .*ongoing.* DAGs fine", message["Subject"])
    assert re.findall(r"<h2[^>]*>(.*?)<", html) == [
        "Needs action",
        "Runs",
        "Deadlines",
        "Trend",
        "Slow or flaky",
        "What was read",
    ]
    assert set(re.findall(r'src="cid:([^"]+)"', html)) == set(pictures(message)) != set()
    assert not re.search(r"<script|<svg|<style|<link|data:|class=|display: ?(flex|grid)", html)
    for words in ("geocode failed", "logistics", "loyalty_points.py", "inside a green run"):
        assert words in html
        assert words.lower() in text.lower()


@pytest.mark.slow
def test_a_large_fleet_in_trouble_stays_under_the_clipping_size():
    s = Scenario()
    for number in range(500):
        s.dag(f"{'заказы_' * 20}{number}").simple_run("02:00", state="failed" if number < 300 else "success")
    errors = [{"file": f"{number}.py", "error": "国" * 5000} for number in range(200)]
    report = standard(s.history("04:00", import_errors=errors))
    report.add("Wide", pd.DataFrame([["国" * 300] * 6] * 200))
    message = written(report)
    html = part(message, "html")
    assert len(message.get_body(("html",)).as_bytes()) < 90_000
    assert html.index("Action needed: 300 new", html.index("<body")) < html.index("Needs action")
    assert re.search(r"\d+ more: the full list is attached", html)
    attached = next(message.iter_attachments()).get_content()
    assert sum("load failed" in row[9] for row in csv.reader(io.StringIO(attached))) == 300


def test_a_users_section_reaches_the_email_and_the_page():
    report = opskit.Report(one_failure())
    costs = pd.DataFrame({"team": ["=HYPERLINK(1)", *"abcdefghijklmnopqrstuvwxyz"], "cost": range(-1, 26)})
    for _ in range(2):  # a cell that is run again
        report.add("Costs", "By team", costs, px.bar(costs[1:], x="team", y="cost"), px.line(costs, y="cost"))
    message = written(report)
    assert part(message, "html").count("By team") == 1
    assert len(pictures(message)) == 2
    assert list(message.iter_attachments())[-1].get_content().splitlines()[1] == "'=HYPERLINK(1),-1"
    page = report.publish().page.read_text()
    assert page.count("Plotly.newPlot(") >= 2
    assert not re.search(r"<script[^>]+src=|<link[^>]+http", page)


def test_opskits_own_charts_can_go_in_an_email(company):
    for figure in (
        opskit.plot_gantt(company, "orders_etl"),
        opskit.plot_grid(company, "ad_spend"),
        opskit.plot_sla(company),
    ):
        assert matplotlib.image.imread(io.BytesIO(png.draw(figure))).std() > 0.05


def test_a_chart_that_cannot_be_drawn_is_flagged():
    report = opskit.Report(one_failure())
    report.add("Share", px.pie(values=[1, 2], title="Slices"))
    assert 'The chart "Slices" is left out' in part(written(report), "plain")


def test_a_renderer_that_hangs_does_not_hold_up_the_mail(mailbox, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(png, "draw", lambda figure: release.wait())
    monkeypatch.setattr(png, "TIME_LIMIT_SECONDS", 0.05)
    standard(one_failure()).publish("ops@example.com")
    release.set()
    html = part(mailbox.messages[0], "html")
    assert "drawing it took more than" in html
    assert "load failed" in html


def test_markup_in_names_stays_text():
    published = standard(one_failure("<img src=x onerror=alert(1)>")).publish()
    html = part(email.message_from_bytes(published.eml.read_bytes(), policy=email.policy.default), "html")
    for text in (html, published.page.read_text()):
        assert "&lt;img src=x" in text
        assert "<img src=x" not in text


def test_a_report_without_slas_says_that_none_was_checked():
    assert "No SLA was checked" in part(written(standard(one_failure())), "plain")


@pytest.mark.parametrize(
    ("to", "in_jupyterlab", "sent"), [(None, False, 1), (None, True, 0), ("", False, 0), ("a@example.com", True, 1)]
)
def test_who_gets_it(mailbox, monkeypatch, to, in_jupyterlab, sent):
    Path("opskit.toml").write_text('recipients = ["team@example.com"]')
    monkeypatch.setattr("opskit.reporting.report.is_attended", lambda: in_jupyterlab)
    opskit.Report(one_failure()).publish(to)
    assert len(mailbox.messages) == sent


@pytest.mark.slow
def test_a_calendar_day_is_reported_as_it_ended(monkeypatch):
    monkeypatch.setenv("OPSKIT_TIMEZONE", "Asia/Tokyo")
    report = opskit.Report.daily("demo", "yesterday")
    midnight = pd.Timestamp.now("Asia/Tokyo").normalize()
    assert (report.since, report.history.as_of) == (midnight - pd.Timedelta(days=1), midnight)
    report.add_import_errors()
    assert "not checked" in report.sections[-1].blocks[0].text
