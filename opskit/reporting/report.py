"""Report: sections that show in the notebook, and go into the page and the email."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from IPython import get_ipython

from opskit.analysis.findings.checks.unseen import BLIND_SPOT
from opskit.analysis.incidents.grouping import Incident
from opskit.analysis.situation import Situation
from opskit.analysis.slas.targets import Slas
from opskit.answers.airflows import Overall, Reading, Readings
from opskit.answers.review import Review
from opskit.answers.troubles import findings_table
from opskit.config import read_settings
from opskit.config.workspace import new_output
from opskit.history import History, require_history
from opskit.history.times import Moment
from opskit.loading.airflows import airflows
from opskit.loading.load import load_for_verdict, with_unchecked_as_blind_spot
from opskit.notify.mail import parse_addresses
from opskit.plots.trend import plot_trend
from opskit.reporting import email, health, render
from opskit.reporting.blocks import AddedAfterPublish, Banner, Block, Items, Section, Table, Text, to_block, to_table
from opskit.reporting.period import day_bounds
from opskit.reporting.summary import slack_channel, summary
from opskit.support.files import write_whole
from opskit.support.masking import mask
from opskit.support.notebook import is_attended
from opskit.wording.items import REMARKS


def _or_why_not(make: Callable[[], list[Block]]) -> list[Block]:
    try:
        return make()
    except Exception as error:  # one bad part must not cost the reader the rest
        return [Text(mask(f"This part could not be made: {type(error).__name__}: {error}"), is_problem=True)]


@dataclass(frozen=True)
class Published:
    page: Path
    eml: Path
    sent_to: tuple[str, ...]

    def __repr__(self) -> str:
        sent = f"Sent to {', '.join(self.sent_to)}" if self.sent_to else "Not sent: no recipients were given"
        return f"Page:  {self.page}\nEmail: {self.eml}\n{sent}"


class Headline(NamedTuple):
    level: str
    text: str


@dataclass(frozen=True)
class _Airflow:
    """One of those that a report covers, with the incidents that its sections have `told` so far."""

    situation: Situation
    told: set[Incident] = field(default_factory=set)

    def telling(self, incidents: Iterable[Incident], blocks: list[Block]) -> list[Block]:
        """Later sections do not go over these incidents again, so they must be those that an email has room for."""
        self.told.update(incidents)
        return blocks

    def actions(self) -> list[Block]:
        situation = self.situation
        return self.telling(
            [*situation.still_open[: Items.most], *situation.elsewhere], health.action_blocks(situation)
        )

    def runs(self) -> list[Block]:
        situation = self.situation
        blocks = health.failure_blocks(situation, situation.recovered, with_picture=True)
        return [*self.telling(situation.recovered[: Items.most], blocks), *health.holdup_blocks(situation)]

    def trend(self) -> list[Block]:
        h = self.situation.history
        return [to_block(plot_trend(h, self.situation.dags), h)]

    def coverage(self) -> list[Block]:
        is_blindness_told = any(incident.head.kind is BLIND_SPOT for incident in self.told)
        return health.coverage_blocks(self.situation.history, with_blind_spots=not is_blindness_told)


class Report:
    """A report that shows in the notebook as you add to it, and that `publish` turns into a page and an email.

    `Report.daily` loads what it needs, from every Airflow. It then has their `histories`, of which `history` is the
    first.

    Args:
        history: A History, from `opskit.load`.
        title: For the subject and the first line.
        since: The start of the period. By default, it is the last 24 hours.
        slas: A list of `opskit.Sla`. By default, those in the settings and Airflow's own.
        owner: Report only on one team's DAGs.
        tag: The same, by tag.
        headline: What it opens with, in place of whether anyone needs to act.

    Example:
        report = opskit.Report(h)
        report.add_actions()
        report.add("Pools", h.pools)
        report.publish(to=[])
    """

    def __init__(
        self,
        history: History | Readings,
        title: str = "Airflow health",
        *,
        since: Moment | None = None,
        slas: Slas = None,
        owner: str | None = None,
        tag: str | None = None,
        headline: str | None = None,
    ) -> None:
        if not isinstance(history, Readings):
            require_history(history)
            history = Readings([with_unchecked_as_blind_spot(history)])
        self._overall = Overall.of(history, since, slas, owner, tag)
        self._airflows = [_Airflow(situation) for situation in self._overall.situations]
        self.histories = [situation.history for situation in self._overall.situations]
        self.situation = self._overall.situations[0]
        h = self.history = self.histories[0]
        self.title = " for ".join(map(str, filter(None, [title, " and ".join(map(str, filter(None, [owner, tag])))])))
        self.since = min(one.period.since for one in self._overall.situations)
        self._banner = (
            Banner(headline, "quiet")
            if headline
            else health.banner(self._overall.verdict_text, self._overall.verdict.level)
        )
        self.sections: list[Section] = []
        self._is_published = False
        sources = "; ".join(str(one.source) for one in self.histories)
        period = f"{self.title}: {h.format(self.since)} to {h.format(h.as_of, year=True)} · {sources}"
        self.add("", self._banner, Text(period, is_small=True))

    @classmethod
    def daily(
        cls,
        source: str | None = None,
        day: Moment | None = None,
        *,
        dags: str | Sequence[str] | None = None,
        owner: str | None = None,
        tag: str | None = None,
    ) -> Report:
        """Loads what a daily report needs: the last 24 hours, or a calendar `day`, and history before it.

        With no `source`, it covers every Airflow in the settings.
        """
        settings = read_settings()
        since, until = day_bounds(day, settings.timezone) if day else (None, None)
        read = partial(load_for_verdict, until=until, dags=dags or None)
        if source or len(every := airflows(settings)) == 1:
            return cls(read(source or None), since=since, owner=owner, tag=tag)
        readings = Reading(every, lambda one: read(settings=one, progress=False)).finish()
        return cls(readings, since=since, owner=owner, tag=tag)

    @classmethod
    def of_review(cls, review: Review) -> Report:
        """A report with a review's reliability and slots by owner, its best fixes, and what has changed."""
        report = cls(review.history, "Reliability review", since=review.since, headline=review.headline)
        report.add("Reliability by owner", health.reliability_block(review))
        report.add("The fixes that would pay back most", health.fixes_block(review))
        report.add("Slots by owner", health.capacity_block(review))
        report.add("Against the period before", health.differences_block(review))
        return report

    @cached_property
    def findings(self) -> pd.DataFrame:
        if not self._overall.is_several:
            return findings_table(self.situation)
        tables = {one.history.source.airflow: findings_table(one) for one in self._overall.situations}
        return pd.concat(tables, names=["airflow"]).reset_index("airflow").reset_index(drop=True)

    @cached_property
    def verdict(self) -> Headline:
        return Headline(self._overall.verdict.level, self._overall.verdict_text)

    @property
    def subject(self) -> str:
        h = self.history
        day = (h.as_of - pd.Timedelta(microseconds=1)).tz_convert(h.timezone)
        return self._titled(f"{self._banner.text} · {self.title} {day.day} {day:%b %Y}")

    def _titled(self, title: str) -> str:
        source = self.history.source
        return source.titled(title if self._overall.is_several else source.named(title))

    def add(self, title: str, *contents: object, in_email: bool = True) -> None:
        """Adds a section of text, numbers, DataFrames and plotly or matplotlib figures, or replaces yours so titled."""
        blocks = [block for one in contents for block in _or_why_not(partial(self._as_blocks, one))]
        self._keep(Section(title, blocks, in_email))

    def _as_blocks(self, content: object) -> list[Block]:
        return [to_block(content, self.history)]

    def _of_each(self, make: Callable[[_Airflow], list[Block]]) -> list[Block]:
        """The blocks of every Airflow, under its name if there are several."""
        blocks = []
        for one in self._airflows:
            own = _or_why_not(partial(make, one))
            blocks += health.headed(str(one.situation.history.source.airflow), own) if self._overall.is_several else own
        return blocks

    def _add_standard(self, title: str, blocks: list[Block], *, goes_last: bool = False) -> None:
        if blocks:
            self._keep(Section(title, blocks, is_standard=True, goes_last=goes_last))

    def _keep(self, section: Section) -> None:
        names = [(other.title, other.is_standard) for other in self.sections]
        name = (section.title, section.is_standard)
        place = names.index(name) if section.title and name in names else len(names)
        self.sections[place : place + 1] = [section]
        if get_ipython():
            render.show(section)
        if self._is_published:
            late = f'"{section.title}" is not in the report that was published. Add it first, or publish again.'
            warnings.warn(late, AddedAfterPublish, stacklevel=3)

    def add_actions(self) -> None:
        """What is wrong now, one item for each cause; and apart from that, slow and flaky tasks."""
        items = self._overall.readings.items
        unseen: list[Block] = [Items(items, needs_action=True)] if items else []
        self._add_standard("Needs action", [*unseen, *self._of_each(_Airflow.actions)])
        remarks = self._of_each(lambda one: health.minor_blocks(one.situation, one.situation.remarks))
        self._add_standard(REMARKS, remarks, goes_last=True)

    def add_failures(self) -> None:
        """A picture of the period's runs, the DAGs with most failures first, and what has recovered."""
        self._add_standard("Runs", self._of_each(_Airflow.runs))

    def add_teams(self) -> None:
        """One line for each owner: its runs, failures, on-time rate and time to recover."""
        self._add_standard("By team", self._of_each(lambda one: health.team_blocks(one.situation)))

    def add_slas(self) -> None:
        """The period's deadlines by result, with why each was missed."""
        self._add_standard("Deadlines", self._of_each(lambda one: health.sla_blocks(one.situation, one.told)))

    def add_forecasts(self) -> None:
        """When each open run should land."""
        self._add_standard("Still running", self._of_each(lambda one: [health.forecast_block(one.situation)]))

    def add_import_errors(self) -> None:
        """The DAG files that cannot be imported, unless an earlier section has told of them."""
        blocks = self._of_each(lambda one: health.import_error_blocks(one.situation.history, one.told))
        self._add_standard("Import errors", blocks)

    def add_trend(self) -> None:
        """A chart of failed runs by day."""
        self._add_standard("Trend", self._of_each(_Airflow.trend))

    def publish(
        self,
        to: str | Sequence[str] | None = None,
        output: str | os.PathLike[str] | None = None,
        slack: bool | str = False,
    ) -> Published:
        """Writes `output`.html and `output`.eml (by default under reports/), and sends the email to `to`.

        With `to` unset it goes to the configured recipients, except from a notebook open in JupyterLab.
        `slack` also posts a summary: True, or the name of the variable that holds a team's webhook.
        """
        settings = read_settings()
        recipients = parse_addresses(to) if to is not None or is_attended() else settings.recipients
        stem = Path(output) if output else new_output(settings, re.sub(r"\W+", "_", self.title.lower()))
        coverage = [block for one in self._airflows for block in one.coverage()]
        sections = [*sorted(self.sections, key=lambda section: section.goes_last), Section("What was read", coverage)]
        message = email.compose(self.subject, sections, settings.mail_sender(), recipients, self._full_list())
        page = write_whole(Path(f"{stem}.html"), render.page(self.subject, sections).encode())
        eml = write_whole(Path(f"{stem}.eml"), message.as_bytes(policy=message.policy.clone(linesep="\r\n")))
        self._is_published = True
        try:
            if recipients:
                settings.mail_server().send(message)
        finally:
            if slack:
                title = self._titled(self.title)
                slack_channel(slack, settings)(summary(title, self._banner, self.sections, self.history.source.url))
        return Published(page, eml, recipients)

    def _full_list(self) -> dict[str, Table]:
        table = to_table(self.findings.drop(columns="key"), self.history)
        return {"findings.csv": table} if table.rows else {}

    def __repr__(self) -> str:
        return f"<Report: {self.subject}>"
