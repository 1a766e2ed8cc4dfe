"""Beside named Airflows, an OPSKIT_SOURCE that goes missing must not pass for an Airflow that was removed."""

from __future__ import annotations

import os
from contextlib import suppress

from opskit.config import Settings
from opskit.config.keys import DEFAULT_NAME
from opskit.loading.silences import state_folder
from opskit.support.errors import InputError
from opskit.support.files import write_whole
from opskit.support.text import digest_of


def lost_plain_source(settings: Settings) -> str | None:
    """Notes on this machine that the variable names an Airflow, and says so if that one is no longer watched."""
    if not settings.name:
        return None
    note = state_folder() / f"plain-source-{digest_of(settings.file)[:12]}"
    sources = {one.name: digest_of(one.source) for one in (settings, *settings.others)}
    with suppress(OSError, InputError):
        if DEFAULT_NAME in sources and os.environ.get("OPSKIT_SOURCE", "").strip():
            write_whole(note, sources[DEFAULT_NAME].encode())
        elif note.read_text(encoding="utf-8") in sources.values() or DEFAULT_NAME in sources:
            note.unlink()
        else:
            return f"OPSKIT_SOURCE is no longer set, so its Airflow is not watched. If that is meant, delete {note}."
    return None
