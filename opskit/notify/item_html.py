"""An item as HTML, in tables and inline styles: mail clients drop most else."""

from __future__ import annotations

import re
from collections.abc import Iterable
from html import escape

from opskit.support.item import Item
from opskit.support.text import facts

# Dark enough for small text on white.
INKS = {"bad": "#b84a00", "warning": "#8a5a00", "unknown": "#8c3f7f", "good": "#0065a0", "quiet": "#616e7c"}
_MANY = 5  # more commands than any email has, and only a browser can scroll them
_SMALL = "font-size:12px;color:#616e7c"
_CELL = "padding:0;text-align:left;vertical-align:top;background:none"
_CODE = "background:#f5f7fa;color:#1f2933;font:12px Menlo,Consolas,monospace"
# The browser folds a long command on screen alone, and one tap selects all of it.
_COMMAND = (
    "margin:4px 0 0;padding:6px 8px;background:#f5f7fa;color:#1f2933;font:12px/1.4 Menlo,Consolas,monospace;"
    "white-space:pre-wrap;overflow-wrap:anywhere;-webkit-user-select:all;user-select:all"
)


def _lines(label: str, lines: Iterable[str]) -> str:
    shown = [escape(line) for line in lines]
    if label == "Do":  # elsewhere a backtick may be part of an error's text
        shown = [re.sub(r"`([^`]+)`", rf'<code style="{_CODE}">\1</code>', line) for line in shown]
    return "".join(f'<div style="margin-bottom:3px">{line}</div>' for line in shown)


def item_html(item: Item) -> str:
    state = item.state and f'<b style="color:{INKS[item.tone]}">{escape(item.state)}</b>'
    link = item.url and f'<a href="{escape(item.url)}" style="color:#0065a0;white-space:nowrap">Open in Airflow</a>'
    byline = facts(state, escape(item.about), link)
    rows = "".join(
        f'<tr><td width="68" style="{_CELL};color:#616e7c">{label}</td>'
        f'<td style="{_CELL};white-space:pre-wrap">{_lines(label, lines)}</td></tr>'
        for label, lines in item.parts.items()
    )
    commands = "".join(f'<pre style="{_COMMAND}">{escape(command)}</pre>' for command in item.commands)
    pieces = [
        item.title
        and f'<div style="font-weight:{"bold" if rows or item.tone == "bad" else "normal"}">{escape(item.title)}</div>',
        byline and f'<div style="{_SMALL}">{byline}</div>',
        rows
        and '<table role="presentation" width="100%" cellpadding="0" cellspacing="0" border="0" '
        f'style="width:100%;margin:4px 0 0;table-layout:fixed;font-size:13px;color:#1f2933">{rows}</table>',
        f'<div style="max-height:320px;overflow-y:auto">{commands}</div>' if len(item.commands) > _MANY else commands,
        item.notes and f'<div style="margin-top:4px;{_SMALL}">{escape(facts(*item.notes))}</div>',
    ]
    body = "\n".join(piece for piece in pieces if piece)
    return f'<div style="font-size:14px;line-height:1.4;color:#1f2933;overflow-wrap:anywhere">{body}</div>'
