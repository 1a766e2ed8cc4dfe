import itertools
import json
import random
import re
import shlex
import shutil
import subprocess
from dataclasses import replace

import pandas as pd
import pytest

import opskit
from opskit.analysis.incidents.rerun import Broken, cut_off_tasks, to_backfill, to_clear, to_test
from opskit.history import BlindSpot, Source
from opskit.history.frames import read_rows
from opskit.history.schema import Attempt
from opskit.support.masking import mask
from tests.helpers.scenario import Scenario, at, minutes
from tests.helpers.web import Reply, WebServer

TWO = "2026-01-15T02:00:00+00:00"
ONLY_TWO = f"--start-date {TWO} --end-date {TWO}"


def add_run(s, due="02:00", state="failed", *, dated=True, **states):
    """A run of ten minutes. A list of states is a mapped task's; "cut" is the skip that a timeout leaves."""
    start = at(due)
    end = None if state == "running" else start + minutes(10)
    s.run(start, end, state, **({"logical_date": start} if dated else {}))
    for task_id, given in states.items():
        for index, one in enumerate(given) if isinstance(given, list) else [(-1, given)]:
            began = start if one in ("success", "failed") else None
            ended = None if one == "cut" else start + minutes(1)
            s.task(task_id, began, ended, "skipped" if one == "cut" else one, map_index=index)
    return s


def history(s, version, url="https://airflow.example.com", **options):
    return replace(s.history("2026-01-16 00:00", **options), source=Source("x", version, url))


def clear(s, version, task_id, **options):
    h = history(s, version, **options)
    blamed = h.task_instances.query("task_id == @task_id and state == 'failed'") if task_id else h.runs
    return to_clear(h, [Broken(row.dag_id, row.run_id, task_id) for row in blamed.itertuples()])


def bodies(command):
    words = shlex.split(command)
    return [json.loads(words[place + 1]) for place, word in enumerate(words) if word == "-d"]


def cluster(is_setup=True, **work):
    s = Scenario().dag("etl", None, "create >> prepare >> query >> delete", "create >> delete")
    s.define("create", is_setup=is_setup).define("delete", is_teardown=True).define("query", is_mapped=True)
    return add_run(s, **{"create": "success", "prepare": "success", "delete": "success"} | work)


@pytest.mark.parametrize(("version", "start"), [("2.11.2", "airflow"), ("3.0.6", "# "), ("3.1.0", "airflow")])
def test_no_command_follows_a_marker_into_another_dag(version, start):
    s = Scenario().dag("etl", None, "load >> mark").define("mark", operator="ExternalTaskMarker")
    [command] = clear(add_run(s, load="failed", mark="upstream_failed"), version, "load")
    assert command.startswith(start)
    assert ("--exclude-subdags" in command) == version.startswith("2")


def test_causes_come_before_casualties(company):
    outage = opskit.incidents(company.at("2026-03-14 06:00")).query("dag_id == 'orders_etl'").iloc[0]
    assert [shlex.split(command)[3] for command in outage.rerun] == [
        "orders_etl",
        "payments_etl",
        "inventory_snapshot",
        "revenue_report",
    ]


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("3.3.2", f"airflow tasks clear 'my etl' --only-failed {ONLY_TWO}"),
        ("2.0+", f"airflow tasks clear 'my etl' --only-failed {ONLY_TWO}"),
        ("1.10+", f"airflow clear 'my etl' --only_failed --start_date {TWO} --end_date {TWO}"),
    ],
)
def test_the_plain_case_is_plain(version, expected):
    assert clear(add_run(Scenario().dag("my etl"), load="failed"), version, "load") == [expected]


def test_an_id_is_never_taken_for_an_option():
    s = add_run(Scenario().dag("-y", None, "-d"), state="running", **{"-d": "failed"})
    assert clear(s, "3.3.2", "-d") == [f"airflow tasks clear --task-regex=-d --only-failed {ONLY_TWO} -- -y"]


def test_another_tasks_failure_in_between_is_left_alone():
    s = Scenario().dag("etl", None, "build >> send")
    add_run(s, "01:00", build="failed", send="upstream_failed")
    add_run(s, "02:00", build="success", send="failed")
    add_run(s, "03:00", build="failed", send="upstream_failed")
    assert [shlex.split(command)[-3:] for command in clear(s, "3.3.2", "build")] == [
        [at(hour).isoformat(), "--end-date", at(hour).isoformat()] for hour in ("01:00", "03:00")
    ]


@pytest.mark.parametrize("version", ["2.11.2", "3.0+", "3.3.2"])
@pytest.mark.parametrize("dated", [True, False])
def test_fifty_failures_are_one_command(version, dated):
    s = Scenario().dag("etl", None, "load", "other")
    for number in range(100):
        state = "success" if number % 2 else "failed"
        add_run(s, at("01:00") + minutes(10 * number), state, dated=dated, load=state, other="failed")
    [command] = clear(s, version, "load")
    assert command.startswith("airflow tasks clear etl --task-regex" if dated else "(for run in")


def cleared_by(command, version, rows, after):
    """What Airflow would clear, going only by the command's words."""
    words = shlex.split(command)

    def value(option):
        return words[words.index(option) + 1]

    if words[0] == "airflow":
        pattern = value("--task-regex") if "--task-regex" in words else ""
        tasks = {task for task in after if (pattern in task if version >= "3" else re.search(pattern, task))}
        tasks |= {other for task in tasks for other in after[task] if "--downstream" in words}
        rows = rows[rows.logical_date.between(value("--start-date"), value("--end-date"))]
        only_failed = "--only-failed" in words
    else:
        [body] = [json.loads(word) for word in words if word.startswith("{")]
        listed = re.match(r"\(for run in (.*?); do", command)
        rows = rows[rows.run_id.isin(shlex.split(listed[1]) if listed else [body["dag_run_id"]])]
        tasks, only_failed = body["task_ids"], body["only_failed"]
    rows = rows[rows.task_id.isin(tasks) & (rows.state.isin(["failed", "upstream_failed"]) | (not only_failed))]
    return list(zip(rows.run_id, rows.task_id, strict=True))


@pytest.mark.parametrize("seed", range(20))
def test_commands_clear_the_blamed_tasks_and_what_they_stopped_once_each(seed):
    chance, names = random.Random(seed), ["download", "load", "load.2", "send"]
    version, blamed = chance.choice(["2.11.2", "3.0+", "3.3.2"]), set(chance.sample(names, 2))
    edges = [pair for pair in itertools.combinations(names, 2) if chance.random() < 0.4]
    after = {name: set() for name in names}
    for before, task in reversed(edges):
        after[before] |= {task, *after[task]}
    s, broken, expected = Scenario().dag("etl", None, *names, *map(" >> ".join, edges)), [], []
    for hour in range(12):
        states = {}
        for name in names:
            causes = {other for other in states if states[other] == "failed" and name in after[other]}
            states[name] = "upstream_failed" if causes else chance.choice(["failed", "success", "success"])
            run_id = f"scheduled__01-15T{hour:02}:00"
            broken += [Broken("etl", run_id, name)] * (states[name] == "failed" and name in blamed)
            expected += [(run_id, name)] * bool((causes or ({name} if states[name] == "failed" else set())) & blamed)
        add_run(s, f"{hour:02}:00", chance.choice(["failed", "failed", "running"]), **states)
    h = history(s, version)
    rows = h.task_instances.merge(h.runs[["run_id", "logical_date"]])
    cleared = [key for command in to_clear(h, broken) for key in cleared_by(command, version, rows, after)]
    assert sorted(cleared) == sorted(expected)


def test_no_range_spans_runs_that_were_not_read():
    s = Scenario().dag()
    for due in ("2026-01-02 02:00", "2026-01-09 02:00"):
        add_run(s, due, load="failed")
    assert len(clear(s, "3.3.2", "load")) == 2
    assert len(clear(s, "3.3.2", "load", since="2026-01-01 00:00")) == 1
    assert clear(s, "3.3.2", "load", blind_spots=[BlindSpot("task_instances", "503")]) == []


def test_a_name_inside_another_is_not_a_pattern_on_airflow_3():
    s = add_run(Scenario().dag("etl", None, "download >> load >> send"), download="success", load="cut", send="cut")
    assert clear(s, "2.11.2", None) == [f"airflow tasks clear etl --task-regex '^(load)$' --downstream {ONLY_TWO}"]
    [[body]] = map(bodies, clear(s, "3.3.2", None))
    assert (body["task_ids"], body["only_failed"], body["dry_run"]) == (["load", "send"], False, False)


def test_a_timeout_between_two_pokes_clears_the_sensor():
    s = Scenario().dag("etl", None, "wait >> load", "choose >> unchosen")
    add_run(s, load="cut", choose="success", unchosen="skipped").task("wait", "02:00", "02:08", "skipped")
    assert cut_off_tasks(history(s, "3.3.2"), "etl", "scheduled__01-15T02:00") == ["wait"]
    assert clear(s, "3.3.2", None) == [f"airflow tasks clear etl --task-regex wait --downstream {ONLY_TWO}"]


def test_a_timeout_between_two_tries_clears_the_task():
    s = add_run(Scenario().dag()).task("load", "02:00", "02:08", "failed")
    s.task("load", "02:00", "02:08", "skipped", try_number=1)
    assert clear(s, "3.3.2", None) == [f"airflow tasks clear etl --task-regex load {ONLY_TWO}"]


def test_what_marking_a_run_failed_skipped_runs_too():
    s = add_run(Scenario().dag("etl", None, "load >> send", "unchosen"), load="failed")
    s.task("send", None, "02:00:59", "skipped").task("unchosen", None, "02:00:59", "skipped")
    assert clear(s, "3.3.2", "load") == [f"airflow tasks clear etl --task-regex load --downstream {ONLY_TWO}"]


@pytest.mark.parametrize("is_setup", [True, None])
def test_setup_and_teardown_come_along(is_setup):
    s = cluster(is_setup, prepare="failed", query="upstream_failed")
    assert clear(s, "3.3.2", "prepare") == [f"airflow tasks clear etl --task-regex prepare --downstream {ONLY_TWO}"]


def test_a_failed_teardown_runs_alone():
    s = cluster(query=["success"], delete="failed")
    assert clear(s, "3.3.2", "delete") == [f"airflow tasks clear etl --only-failed {ONLY_TWO}"]


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("3.3.2", [(["create", "delete", ["query", 1]], False, True)]),
        ("3.0+", [(["create", "delete"], False, False), (["query"], True, True)]),
        ("2.11.2", [(["create", "delete"], False, False), (["query"], True, True)]),
    ],
)
def test_only_the_failed_copy_runs_inside_its_setup(version, expected):
    [command] = clear(cluster(query=["success", "failed"]), version, "query")
    assert [(body["task_ids"], body["only_failed"], body["reset_dag_runs"]) for body in bodies(command)] == expected


def test_in_a_mapped_group_each_copy_has_its_own_setup():
    fine = ["success", "success"]
    s = cluster(create=fine, prepare=fine, query=["success", "failed"], delete=fine).define("query", is_mapped=False)
    [[body]] = map(bodies, clear(s, "3.3.2", "query"))
    assert body["task_ids"] == [["create", 1], ["delete", 1], ["query", 1]]


def test_where_nothing_is_exact_nothing_is_run():
    [remark] = clear(cluster(None, query=["success", "failed"]), "2.11.2", "query")
    assert remark.startswith("# 'No command is exact")


@pytest.mark.parametrize(("version", "start"), [("3.3+", "airflow dags clear"), ("3.1+", "curl"), ("3", "curl")])
def test_a_run_with_no_logical_date(version, start):
    [command] = clear(add_run(Scenario().dag(), dated=False, load="failed"), version, "load")
    assert command.startswith(start)
    assert mask(command) == command


@pytest.mark.parametrize("program", [name for name in ("bash", "zsh") if shutil.which(name) and shutil.which("curl")])
def test_a_call_carries_any_id_and_stops_at_a_refusal(program):
    run_ids, s = ["""a'b"c\\ $(echo d) `e` !f 走\n""", "plain"], Scenario().dag("é.tl")
    for run_id in run_ids:
        s.run("02:00", "02:10", "failed", run_id=run_id).task("load", "02:00", "02:10", "failed")
    [command] = clear(s, "3.1+", "load", url=None)
    for status, reached in [(200, run_ids), (403, run_ids[:1]), (302, run_ids[:1])]:
        with WebServer(lambda request, status=status: Reply(status, {}, {"Location": "/login"})) as server:
            settings = f"AIRFLOW_URL={server.origin} AIRFLOW_AUTH='Bearer abc'"
            done = subprocess.run([program, "-c", f"{settings}; {command}"], capture_output=True)
        assert (done.returncode == 0) == (status == 200)
        assert [request.arguments["dag_run_id"] for request in server.requests] == reached
        assert server.requests[0].path == "/api/v2/dags/%C3%A9.tl/clearTaskInstances"
        assert server.requests[0].headers["Authorization"] == "Bearer abc"


def days(*numbers):
    return pd.DatetimeIndex([at(f"2026-01-{number:02} 02:00") for number in numbers])


def ranges(commands):
    return [[int(word[8:10]) for word in shlex.split(command) if word.startswith("2026")] for command in commands]


@pytest.mark.parametrize(
    ("logical_date", "expected"),
    [("2026-01-05 02:00", [[8, 10]]), ("2026-01-04 02:00", [[7, 9]]), ("2026-01-05 01:00", [])],
    ids=["trigger", "interval", "unknown"],
)
def test_a_backfill_names_the_logical_dates_of_the_missing_runs(logical_date, expected):
    s = Scenario().dag("etl", "0 2 * * *").simple_run("2026-01-05 02:00", logical_date=logical_date)
    assert ranges(to_backfill(history(s, "2.11.2"), "etl", days(8, 9, 10))) == expected


def test_a_backfill_goes_around_a_run_made_by_hand():
    s = Scenario().dag("etl", "0 2 * * *").define("load", depends_on_past=True)
    s.simple_run("2026-01-07 02:00", logical_date="2026-01-07 02:00")
    s.simple_run("03:00", state="failed", run_type="manual", logical_date="2026-01-09 02:00")
    commands = to_backfill(history(s, "3.3.2"), "etl", days(8, 9, 10, 11))
    assert ranges(commands) == [[8, 8], [10, 11]]
    assert commands[0].startswith("airflow backfill create --dag-id etl")
    assert commands[0].endswith("--reprocess-behavior failed")


@pytest.mark.parametrize(
    ("version", "logical_date", "state", "is_offered"),
    [
        ("3.3.2", "02:00", "failed", True),
        ("2.11.2", "02:00", "failed", True),
        ("2.0+", "02:00", "failed", False),
        ("2.11.2", "01:00", "failed", False),
        ("3.3.2", "02:00", ["failed"], False),
    ],
)
def test_a_test_has_its_own_database(version, logical_date, state, is_offered):
    s = add_run(Scenario().dag(), load=state)
    s.runs[0]["logical_date"] = at(logical_date)
    h = history(s, version)
    command = to_test(h, read_rows(h.attempts, Attempt)[0])
    assert bool(command) == is_offered
    if command:
        assert command.startswith('env AIRFLOW__DATABASE__SQL_ALCHEMY_CONN="sqlite:///$(mktemp)"')
        assert command.endswith(f"airflow tasks test etl load {TWO}'")
