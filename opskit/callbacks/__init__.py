"""Ready-made Airflow callbacks, for DAG files on Airflow 2 and 3.

    from opskit import callbacks

    with DAG("etl", default_args={"on_failure_callback": callbacks.on_failure}): ...

Nothing is read while the DAG file is parsed. A callback never raises, and gives up after 15 seconds.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opskit.callbacks import context as airflow
from opskit.callbacks.delivery import Channels, Recipients, deliver
from opskit.notify.message import Message
from opskit.support.masking import mask

__all__ = ["Message", "notify", "on_execute", "on_failure", "on_retry", "on_sla_miss", "on_success"]


@dataclass(frozen=True, repr=False)
class Callback:
    state: str
    tone: str
    to: Recipients = None
    channels: Channels = None
    is_timed: bool = True

    def using(self, *, to: Recipients = None, channels: Channels = None) -> Callback:
        """The same callback with other recipients (addresses, or a function of the context) or channels.

        A channel is "email", "slack", "webhook", "apprise", a variable's name, or a function of a Message.
        """
        return replace(self, to=to or self.to, channels=channels or self.channels)

    def __call__(self, *arguments: Any) -> None:
        # Airflow 2 calls sla_miss_callback with five arguments, and every other callback with a context.
        is_sla = len(arguments) > 1
        context = {"dag": arguments[0], "slas": arguments[3], "blocking_tis": arguments[4]} if is_sla else arguments[0]
        describe = airflow.sla_message if is_sla else partial(airflow.message, is_timed=self.is_timed)
        deliver(lambda: describe(self.state, self.tone, context), context, self.to, self.channels)

    @property
    def __name__(self) -> str:
        return f"opskit_{self.state.lower().replace(' ', '_')}"

    # Airflow hashes a DAG's serialized form, which must not hold an address that changes with each parse.
    def __repr__(self) -> str:
        return self.__name__


on_execute = Callback("Started", "quiet", is_timed=False)
on_success = Callback("Succeeded", "good")
on_retry = Callback("Retrying", "warning")
on_failure = Callback("Failed", "bad")
on_sla_miss = Callback("SLA missed", "bad")


def notify(text: object, *, to: Recipients = None, channels: Channels = None) -> bool:
    """Sends `text` from inside a task, without failing it. Returns whether every channel took it."""
    context = airflow.current_context()
    return deliver(
        lambda: replace(airflow.message("Note", "warning", context), text=mask(str(text))), context, to, channels
    )
