"""Which channels a topic goes to."""

from __future__ import annotations

import os
from collections.abc import Sequence

import pandas as pd

from opskit.alerts.topics import Topic, dag_of, kind_of_member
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
        """Only if every part of it is, so that muting one DAG does not hide what it does to another."""
        mutes = [mute.filter for mute in self._settings.mute if moment < mute.until]

        def is_covered(member: str) -> bool:
            dags, kinds = filter(None, [dag_of(member) or topic.dag_id]), [kind_of_member(member)]
            kinds += [topic.kind] if kinds == ["failed"] and topic.kind == "hidden_failure" else []
            about = (list(dags), topic.owners, topic.tags, kinds, topic.severity)
            is_shared = len({dag_of(other) for other in topic.members}) > 1
            return any(mute.allows(*about) and not (is_shared and (mute.owner or mute.tag)) for mute in mutes)

        return all(map(is_covered, topic.members))

    def open(self, name: str) -> Channel:
        settings = self._settings
        if kind_of(name):
            return url_channel(name, os.environ, settings.ca_bundle)
        return Email(settings.mail_server(), settings.mail_sender(), [name])


def _allows(wanted: Filter, topic: Topic) -> bool:
    return wanted.allows(topic.dags, topic.owners, topic.tags, topic.kinds, topic.severity)
