"""Which channels a topic goes to."""

from __future__ import annotations

import os
from collections.abc import Sequence

import pandas as pd

from opskit.alerts.topics import Topic
from opskit.config import Settings
from opskit.config.alerts import OPT_IN_KINDS, Filter
from opskit.notify.channels import VARIABLES, kind_of, url_channel
from opskit.notify.email_channel import Email
from opskit.notify.message import Channel


class Routing:
    """A channel is named by an email address, or by the variable that holds its URL."""

    def __init__(self, settings: Settings, to: Sequence[str] = ()) -> None:
        self._settings = settings
        self._routes = () if to else settings.route
        self._default = list(to) or [
            *settings.recipients,
            *(name for name in VARIABLES.values() if os.environ.get(name)),
        ]
        self.names = list(dict.fromkeys([*self._default, *(name for route in self._routes for name in route.channels)]))
        self.wants_events = any(kind in OPT_IN_KINDS for route in self._routes for kind in route.filter.kind)

    def channels_for(self, topic: Topic) -> list[str]:
        """Those of every route that fits. What fits none goes to the default channels, or else to every route's."""
        names = [name for route in self._routes if _allows(route.filter, topic) for name in route.channels]
        return list(
            dict.fromkeys(names if names or topic.kind in OPT_IN_KINDS else self._default or self._for_strays(topic))
        )

    def _for_strays(self, topic: Topic) -> list[str]:
        """Trouble with Airflow as a whole is everyone's, whatever DAGs they asked for."""
        return self.names if not topic.dags and topic.severity == "critical" else []

    def is_muted(self, topic: Topic, moment: pd.Timestamp) -> bool:
        """A mute goes by the cause alone, so that muting one DAG does not hide an outage that only reaches it."""
        own = [topic.dag_id] if topic.dag_id else []
        return any(
            moment < mute.until
            and mute.filter.allows(
                own, topic.message.fields.get("Owner", "").split(", "), topic.tags, [topic.kind], topic.severity
            )
            for mute in self._settings.mute
        )

    def open(self, name: str) -> Channel:
        settings = self._settings
        if kind_of(name):
            return url_channel(name, os.environ, settings.ca_bundle)
        return Email(settings.mail_server(), settings.mail_sender(), [name])


def _allows(wanted: Filter, topic: Topic) -> bool:
    return wanted.allows(topic.dags, topic.owners, topic.tags, topic.kinds, topic.severity)
