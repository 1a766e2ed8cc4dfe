"""An item in an email or on screen."""

import re

from opskit.notify.item_html import item_html
from opskit.support.item import Item


def test_a_command_in_the_advice_is_set_as_code_and_an_error_keeps_its_backticks():
    shown = item_html(Item("etl failed", cause=("Unknown column `id`",), do=("Say so with `opskit ack <etl>`.",)))
    assert re.findall("<code[^>]*>(.*?)</code>", shown) == ["opskit ack &lt;etl&gt;"]
    assert "Unknown column `id`" in shown
