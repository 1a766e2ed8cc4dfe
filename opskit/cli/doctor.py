"""opskit doctor"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opskit.alerts.check import refuse_unasked_demo
from opskit.alerts.mistakes import unknown_kinds, unmatched_routes
from opskit.alerts.paging import Paging, paging_by_team
from opskit.alerts.routing import Routing
from opskit.analysis.evidence import Evidence
from opskit.analysis.findings.checks import platform, unseen
from opskit.analysis.findings.finding import Period
from opskit.cli.output import say_each
from opskit.config import Settings, read_settings
from opskit.history import History
from opskit.history.coverage import UNTRIED
from opskit.loading.airflows import airflows, rules_that_fit_no_airflow
from opskit.loading.load import load
from opskit.notify.channels import kind_of
from opskit.support.errors import OpskitError
from opskit.support.text import count, of_airflow, some
from opskit.wording.findings import describe


@dataclass(frozen=True)
class Result:
    check: str
    status: str  # ok, warning, failed, skipped or untried
    detail: str
    airflow: str | None = None

    def __str__(self) -> str:
        return f"{self.status:<8}{self.check:<10}{of_airflow(self.detail, self.airflow)}"


def run(arguments: Namespace) -> int:
    results = say_each(_checks(arguments.airflow), str, as_json=arguments.json)
    return int(any(result.status == "failed" for result in results))


def _checks(name: str | None) -> Iterator[Result]:
    try:
        settings = read_settings()
        every = airflows(settings, name)
    except OpskitError as error:
        yield Result("settings", "failed", str(error))
        return
    where = settings.file or "no opskit.toml, so the environment alone"
    slas = {sla for one in every for sla in one.sla}
    yield Result("settings", "ok", f"{where}; times in {settings.timezone}; {count(len(slas), 'SLA')}")

    read: list[tuple[Settings, History]] = []
    for one in every:
        try:
            h = load(days=1, latest_runs=True, settings=one)
        except OpskitError as error:
            yield Result("airflow", "failed", str(error), one.name)
        else:
            read.append((one, h))
            yield from (replace(result, airflow=one.name) for result in _airflow(h))
    yield from _unmatched_rules(every, read)

    with_every_route = replace(every[0], route=tuple(route for one in every for route in one.route))
    yield from _or_why_not("mail", _mail(settings))
    yield from _or_why_not("alerts", _alerts(with_every_route, every))
    for one, h in read:
        yield from _paging(one, h)


def _or_why_not(check: str, results: Iterator[Result]) -> Iterator[Result]:
    try:
        yield from results
    except OpskitError as error:
        yield Result(check, "failed", str(error))


_PART_AT_FAULT: dict[type, str] = {
    **dict.fromkeys((platform.Unhealthy, unseen.Unread, unseen.NoSignOfLife), "airflow"),
    unseen.Unjudged: "slas",
    unseen.UnmatchedGapRule: "settings",
}


def _airflow(h: History) -> Iterator[Result]:
    yield Result("airflow", "ok" if len(h.dags) else "failed", f"{h.source}: {count(len(h.dags), 'DAG')} visible")
    if h.source.is_untried:
        yield Result("airflow", "untried", UNTRIED)
    evidence = Evidence(h)
    period = Period.of(h, None)
    for finding in (*platform.check(evidence, period), *unseen.check(evidence, period)):
        if part := _PART_AT_FAULT.get(type(finding)):
            yield Result(part, "failed", describe(finding, h).summary)


def _unmatched_rules(every: Sequence[Settings], read: Sequence[tuple[Settings, History]]) -> Iterator[Result]:
    """A rule that several Airflows share is judged only by the DAGs of them all."""
    histories = [h for _, h in read]
    yield from (Result("settings", "failed", mistake) for mistake in rules_that_fit_no_airflow(every, histories))
    for one, h in read:
        own = [route for route in one.route if not any(route in other.route for other in one.others)]
        yield from (Result("alerts", "failed", mistake, one.name) for mistake in unmatched_routes(own, h))
    if len(histories) > len(every[0].others):
        shared = [route for one in every for other in one.others for route in one.route if route in other.route]
        yield from (Result("alerts", "failed", mistake) for mistake in unmatched_routes(shared, *histories))


def _mail(settings: Settings) -> Iterator[Result]:
    if not settings.smtp_url and not settings.recipients:
        yield Result("mail", "skipped", "OPSKIT_SMTP_URL is not set, so reports can be written but not sent")
        return
    server = settings.mail_server()
    security = "with verified TLS" if server.check() else "without TLS"
    yield Result("mail", "ok", f"{server} answers, {security}; mail will come from {settings.mail_sender()}")


def _alerts(settings: Settings, every: Sequence[Settings]) -> Iterator[Result]:
    routing = Routing(settings)
    routing.open_all()
    yield from (Result("alerts", "failed", problem) for problem in routing.problems)
    for name in routing.names:
        if name in routing.unusable:
            yield Result("alerts", "failed", f"{name}: {routing.unusable[name]}")
        elif kind_of(name):
            yield Result("alerts", "ok", f"{name} is set; nothing was sent to it")
    for mistake in dict.fromkeys(mistake for one in every for mistake in unknown_kinds(one)):
        yield Result("alerts", "failed", mistake)
    if routing.routes and not routing.default:
        detail = "no default channel is set: what fits no route goes to every route if critical, and else nowhere"
        yield Result("alerts", "skipped", detail)
    for one in every if routing.names else ():
        refuse_unasked_demo(one)


def _paging(settings: Settings, h: History) -> Iterator[Result]:
    routing = Routing(settings)
    routing.open_all()
    if routing.names or any(other.route for other in settings.others):
        for paging in paging_by_team(routing, h):
            status = "ok" if paging.channels and not paging.left_pagers else "warning"
            yield Result("critical", status, _in_words(paging), settings.name)


def _in_words(paging: Paging) -> str:
    part = " in ".join(some(names) for names in (paging.kinds, paging.dags) if names)
    team = f"{paging.team} ({part})" if part else paging.team
    sentence = f"{team}: {', '.join(paging.channels) or 'no working channel'}"
    if paging.left_pagers:
        remedy = " and ".join(f"{kind_of(pager)} = true" for pager in paging.left_pagers)
        return f"{sentence}, and no longer {some(paging.left_pagers)}. To page as well, add {remedy} to the route."
    return sentence
