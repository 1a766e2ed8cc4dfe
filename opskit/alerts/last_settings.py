"""The last opskit.toml that had no mistake, so that a slip in editing it stops no alert."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from opskit.alerts.check import routing_for
from opskit.config.reading import find_file, read_settings
from opskit.config.settings import Settings
from opskit.loading.last_check import alert_memory
from opskit.loading.silences import state_folder
from opskit.sources.address import identify
from opskit.support.errors import InputError
from opskit.support.files import write_whole
from opskit.support.text import digest_of


def settings_for_check(to: Sequence[str], *, keeps_copy: bool) -> Settings:
    """The present settings if they are sound, or else the last that were, or else all but the rules with a mistake."""
    file = find_file()
    if not file:
        return read_settings()
    copy = state_folder() / f"settings-{digest_of(str(file))[:12]}.toml"
    try:
        settings = read_settings()
    except InputError as error:
        return _earlier(copy, str(error)) or read_settings(skip_bad_rules=True)
    if mistake := _why_silent(settings, to):
        earlier = _earlier(copy, mistake)
        return earlier if earlier and not _why_silent(earlier, to) else settings
    if keeps_copy:
        _keep(file, copy)
    return settings


def _earlier(copy: Path, mistake: str) -> Settings | None:
    with suppress(InputError):
        earlier = read_settings(copy_of_file=copy)
        return replace(earlier, mistakes=(f"{mistake} The settings from before stay in force.",))
    return None


def _why_silent(settings: Settings, to: Sequence[str]) -> str | None:
    """A file can be read without an error and yet stop every alert, as one does that was emptied."""
    every = settings.airflows()
    try:
        if not settings.named:
            identify(None, settings)
        for store in filter(None, (one.store for one in every)):
            alert_memory(store)
        routing_for(max(every, key=lambda one: len(one.route)), to, sends=True)
    except InputError as error:
        return str(error)
    return None


def _keep(file: Path, copy: Path) -> None:
    with suppress(OSError, InputError):  # a full disk must not stop the check
        write_whole(copy, file.read_bytes())
