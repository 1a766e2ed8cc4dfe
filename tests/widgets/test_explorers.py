"""What holds for every explorer."""

import random
import re
from pathlib import Path

import pytest

import opskit
from opskit.cli import main
from tests.helpers import walk
from tests.helpers.fleet import fleet, noisy
from tests.helpers.pages import alerts, choose, offered, shown
from tests.helpers.scenario import Scenario

EXPLORERS = [
    opskit.explore_overview,
    opskit.explore_dag,
    opskit.explore_slas,
    opskit.explore_incident,
    opskit.explore_review,
]
STEPS = 10
MARKUP = "<img src=x>読み込み"
HISTORIES = {
    "empty": lambda: Scenario().history("04:00"),
    "no runs": lambda: Scenario().dag().history("04:00"),
    "one run": lambda: (
        Scenario()
        .dag(MARKUP, None, MARKUP)
        .run("02:00", "02:10", "failed")
        .task(MARKUP, "02:00", "02:10", "failed")
        .history("04:00")
    ),
    "40 DAGs": lambda: fleet(noisy(40, 3, 2), failure_rate=0.05),
}


@pytest.mark.parametrize("name", ["empty", "no runs", "one run", pytest.param("40 DAGs", marks=pytest.mark.slow)])
def test_each_tab_draws_on_any_airflow(name):
    h = HISTORIES[name]()
    for explore in EXPLORERS:
        explorer, text = explore(h), ""
        for tab in explorer.view.tabs():
            text += shown(choose(explorer, tab=tab))
            assert alerts(explorer) == [], (explore, tab)
            assert not any("<img" in content for kind, content in explorer.parts() if kind != "chart")
        assert f"as of {h.format(h.as_of)}" in text
        assert not re.search(r"\b(nan|NaN|NaT|None|p50|payback)\b(?! helps)", text)
        if explore in (opskit.explore_overview, opskit.explore_incident):
            assert ("No DAG is visible" in text) == h.dags.empty
            failed = h.runs.dag_id[h.runs.state == "failed"]
            assert failed.empty or any(dag_id in text for dag_id in failed)


@pytest.mark.parametrize(
    "name", [one if one == "overview" else pytest.param(one, marks=pytest.mark.slow) for one in walk.EXPLORERS]
)
def test_any_steps_end_on_the_page_of_a_fresh_explorer(name, tmp_path):
    walk.set_clock(tmp_path, walk.START)
    explorer, chance = walk.explore(name, tmp_path), random.Random(1)
    for _ in range(STEPS):
        walk.set_clock(tmp_path, chance.choice(walk.CLOCKS))
        explorer.answer(request := chance.choice(chance.choice(offered(explorer))))
        assert "went wrong here" not in shown(explorer), (request, explorer.view)
    assert explorer.parts() == walk.fresh(explorer).parts()


@pytest.mark.slow
def test_a_failed_refresh_is_shown_until_one_succeeds(tmp_path):
    walk.set_clock(tmp_path, walk.START)
    explorer = walk.explore("dag", tmp_path)
    walk.set_clock(tmp_path, walk.OUTAGE)
    explorer.refresh()
    assert "A sketch of a simulated DAG" in shown(choose(explorer, tab="Code"))
    assert alerts(explorer) == ["Could not load again, so this is as of 18 Mar 10:30 UTC. Airflow did not answer."]
    walk.set_clock(tmp_path, walk.CLOCKS[1])
    explorer.refresh()
    assert (alerts(explorer), "as of 19 Mar 03:10" in shown(explorer)) == ([], True)


def test_refresh_reads_the_source_again(fake):
    explorer = opskit.explore_dag(opskit.load(fake.url, dags="flaky"))
    assert "UTC · failed" not in shown(explorer)
    next(run for run in fake.runs if run["dag_id"] == "flaky")["state"] = "failed"
    explorer.refresh()
    assert "UTC · failed" in shown(explorer)


def test_init_overwrites_nothing(capsys):
    assert main(["init", "work"]) == 0
    Path("work/notebooks/dag.ipynb").write_text("mine")
    assert main(["init", "work"]) == 0
    assert Path("work/notebooks/dag.ipynb").read_text() == "mine"
    assert len(list(Path("work/notebooks").iterdir())) == 6
    assert Path("work/opskit.toml").exists()
