"""A missing or mistyped address can lead to another store. Mending it must still end the alert about it."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

from opskit.alerts.alert import UNREACHABLE
from opskit.alerts.state import AlertState
from opskit.alerts.state_store import AlertStateStore
from opskit.config import Settings
from opskit.config.keys import DEFAULT_NAME
from opskit.loading.airflows import with_default_store
from opskit.loading.silences import state_folder
from opskit.support.errors import InputError
from opskit.support.files import write_whole
from opskit.support.text import digest_of


def take_over_from_former_store(settings: Settings, state: AlertState, save: Callable[[], None]) -> None:
    """Moves "cannot read Airflow" and the unsent messages. Other trouble may be that of another Airflow."""
    name = settings.name or DEFAULT_NAME
    if name == DEFAULT_NAME and os.environ.get("OPSKIT_SOURCE"):  # it may differ from one cron line to the next
        return
    whole_store = (settings.store or "").partition("/airflows/")[0].rstrip("/")
    note = state_folder() / f"store-{digest_of(settings.file, name, whole_store)[:12]}"
    store = str(with_default_store(settings).store)
    former = note.read_text(encoding="utf-8") if os.path.exists(note) else None  # noqa: PTH110, since Path's can raise
    if former == store:
        return
    if former and all(with_default_store(other).store != former for other in settings.others):
        with (former_store := AlertStateStore()).holding(former, writes=True) as left:
            state.threads += [thread for thread in left.threads if thread.kind == UNREACHABLE.name]
            state.outbox += left.outbox
            save()
            left.threads = [thread for thread in left.threads if thread.kind != UNREACHABLE.name]
            left.outbox = []
            former_store.save(left)
    with suppress(OSError, InputError):
        write_whole(note, store.encode())
