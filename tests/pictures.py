"""Draws the pictures in docs/pictures, in Chromium: make pictures."""

from opskit import plot_gantt, plot_graph
from opskit.sources import demo
from tests.support.browser import chromium
from tests.support.commands import ROOT
from tests.support.scenario import at

PICTURES = ROOT / "docs/pictures"


def run_picture(browser):
    h = demo.history(at("2026-03-18 10:30"))
    run_id = h.runs.query("dag_id == 'orders_etl' and state == 'failed'").run_id.item()
    figures = [plot(h, "orders_etl", run_id) for plot in (plot_graph, plot_gantt)]
    page = browser.new_page(viewport={"width": 1020, "height": 400})
    page.set_content("".join(f.to_html(full_html=False, include_plotlyjs=not n) for n, f in enumerate(figures)))
    page.wait_for_selector(".barlayer .point")
    page.screenshot(path=PICTURES / "run.png", full_page=True)


if __name__ == "__main__":
    with chromium() as browser:
        run_picture(browser)
