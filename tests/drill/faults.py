"""Every fault: its DAGs, how it is made and undone, and the words that its true cause must have.

The DAGs of a fault are $a, $b and $c, and $name is its pool, queue, asset or folder. The seed draws all those names, so
none gives a cause away.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tests.drill.scene import Scene

DAILY = 24 * 60
# Minutes from the start. Nothing new begins between the waves.
WAVES = (3, 4, 5, 9, 10)
FIRST = (2,)


@dataclass(frozen=True)
class Dag:
    body: str = 'step("load")'
    options: str = ""
    every: int | None = DAILY  # minutes
    follows: str | None = None  # the DAG whose asset triggers it
    file: str = "fleet.py"
    header: str = ""
    seconds: Mapping[str, int] = field(default_factory=dict)  # for each task that does not take about one
    rests: Mapping[str, str] = field(default_factory=dict)  # for a task, an x for each past run that skipped it


@dataclass(frozen=True)
class Fault:
    """It begins at one of `minutes`, when its DAGs are due, and is undone `lasts` minutes later.

    The first message must match `cause`, and some message must match `also`. Without a cause it is harmless, and
    anything said of it is a false alarm. A fault of the whole platform is known by the `key` of its messages.
    """

    name: str
    dags: tuple[Dag, ...]
    cause: str | None = None
    also: str = ""
    key: str | None = None
    unhurt: str = ""  # the DAGs that its incident need not name
    strike: Callable[[Scene], object] = Scene.break_tasks
    undo: Callable[[Scene], object] = Scene.mend_tasks
    is_well: Callable[[Scene], object] = Scene.has_done_its_work
    lead: float = 0.3  # how many minutes before that the strike comes
    lasts: float = 3
    minutes: tuple[int, ...] = WAVES
    is_due: bool = True
    pool_slots: int | None = None
    majors: str = "23"


def nothing(scene):
    pass


def failing(name, body, cause, **more):
    return Fault(name, (Dag(body),), cause, **more)


def in_the_files(name, dags, cause, strike, undo):
    """No run is due while it lasts."""
    return Fault(name, dags, cause, strike=strike, undo=undo, is_well=Scene.is_parsed, lead=0, lasts=4, is_due=False)


def stopped(part, cause, key, minute, dags=(), **more):
    more = {"lead": 0, "lasts": 2, "is_well": lambda scene: scene.is_up(part)} | more
    return Fault(
        f"{part.replace('-', '_')}_stopped",
        dags,
        cause,
        key=key,
        strike=lambda scene: scene.stop(part),
        undo=lambda scene: scene.start(part),
        minutes=(minute,),
        **more,
    )


def edit(file, old, new):
    return {"strike": lambda scene: scene.edit(file, old, new), "undo": lambda scene: scene.edit(file, new, old)}


def move(path):
    return {"strike": lambda scene: scene.take_away(path), "undo": lambda scene: scene.put_back(path)}


def mend_and_clear(scene):
    scene.mend_tasks()
    scene.clear("a")


def restore_the_outlet(scene):
    scene.edit("$a.py", "outlets=[]", 'outlets=[asset("$name")]')
    scene.wait_until_deployed("a")
    scene.clear("a")


def leave_a_manual_run_open(scene):
    scene.break_tasks()
    scene.trigger("a")


POOL_AT_ZERO = {"pool_slots": 2, "strike": lambda scene: scene.set_pool(0), "undo": lambda scene: scene.set_pool(2)}
IN_POOL = 'step("load", pool="$name")'
CONSUMER = Dag(follows="a")
EDITED = """
@task
def total():
    row = {"net": 10, "tax": 2}
    return row["net"] + row["tax"]

total() >> step("publish")
"""
HOLDS_WHILE_BROKEN = """
def hold():
    while is_broken("$a"):
        time.sleep(1)

step("load", hold)
"""

FAULTS = (
    # A red square.
    failing("bad_record", 'step("parse", lambda: {}["unit_price"]) >> step("load")', "KeyError: 'unit_price'"),
    failing(
        "expired_password",
        'step("load", lambda: throw(PermissionError("login refused for user etl")), retries=1, retry_delay=15)',
        "login refused for user etl",
        lasts=3.5,
    ),
    failing("missing_file", 'step("load", lambda: open(HOME / "inbox/rates.csv"))', "No such file.*rates.csv"),
    failing("shell_tool_fails", 'shell("unpack", "echo text | gzip -d")', "not in gzip format"),
    failing("killed", 'step("load", be_killed)', r"SIGKILL|code -9|signal 9"),
    failing("execution_timeout", 'step("load", hang, execution_timeout=timedelta(seconds=20))', "TaskTimeout"),
    failing(
        "failure_in_a_green_run",
        'step("check", lambda: throw(ValueError("41 rows have no customer"))) >> step("tidy", trigger_rule="all_done")',
        "41 rows have no customer",
    ),
    failing(
        "mapped_copy_fails",
        'mapped("convert", step("list", usually=lambda: [0, 1, 2]), bad_copy=1)',
        "could not convert string to float",
    ),
    failing(
        "marked_failed",
        'step("load")',
        r"^(?!.*\bor it was marked).*marked.*admin|admin.*marked",
        strike=lambda scene: scene.mark_failed("a", "load"),
        undo=nothing,
    ),
    Fault("shared_outage", (Dag('step("load", connect_to_the_warehouse)'),) * 3, "Connection refused"),
    Fault(
        "dagrun_timeout",
        (Dag(HOLDS_WHILE_BROKEN, "dagrun_timeout=timedelta(seconds=60)"),),
        "dagrun_timeout",
        lasts=4,
    ),
    Fault(
        "code_edit",
        (Dag(EDITED, file="$a.py"),),
        "KeyError: 'vat'",
        also=r"(code|file) (was )?(edited|changed)|was deployed",
        lead=1.7,
        **edit("$a.py", 'row["tax"]', 'row["vat"]'),
    ),
    Fault(
        "package_missing_on_workers",
        (Dag(file="$a.py", header='if is_on_a_worker() and is_broken("$a"):\n    import vendor_sdk'),),
        "vendor_sdk",
        lasts=7,
    ),
    Fault(
        "depends_on_past",
        (Dag('step("load", lambda: throw(ValueError("the ledger is unbalanced")), depends_on_past=True)', every=3),),
        "the ledger is unbalanced",
        lasts=5,
    ),
    Fault(
        "asset_producer_fails",
        (Dag('step("load", lambda: throw(EOFError("the export is cut short")), outlets=[asset("$name")])'), CONSUMER),
        "the export is cut short",
        unhurt="b",
    ),
    Fault(
        "sensor_on_a_skipped_task",
        (Dag('step("load", skip)'), Dag('sensor("$a", "load", timeout=60)')),
        "$a.*skipped|skipped.*$a",
        undo=mend_and_clear,
        lasts=4,
    ),
    Fault(
        "sensor_on_a_starved_task",
        (Dag(IN_POOL), Dag('sensor("$a", "load", timeout=60)')),
        "$name.*no slots",
        lasts=4,
        **POOL_AT_ZERO,
    ),
    # The DAG files.
    in_the_files("syntax_error", (Dag(file="$a.py"),), "SyntaxError", **edit("$a.py", '"load")', '"load"]')),
    in_the_files(
        "shared_module_broken",
        tuple(Dag(file=f"${role}.py", header="from company import REGION") for role in "abc"),
        "cannot import name 'REGION'",
        **edit("company.py", "REGION", "AREA"),
    ),
    in_the_files("file_deleted", (Dag(file="$a.py"),), "file was removed", **move("$a.py")),
    in_the_files(
        "folder_deleted", tuple(Dag(file=f"$name/${role}.py") for role in "abc"), "all those of $name", **move("$name")
    ),
    # Pauses.
    failing(
        "paused_by_accident",
        'step("load")',
        "admin paused",
        strike=lambda scene: scene.set_paused("a", is_paused=True),
        undo=nothing,
        lasts=7,
    ),
    Fault(
        "paused_by_airflow",
        (Dag('step("load", lambda: throw(OSError("the quota is used up")))', "max_consecutive_failed_dag_runs=2", 3),),
        "the quota is used up",
        also="Airflow paused",
        lasts=5.5,
    ),
    Fault(
        "asset_consumer_paused",
        (Dag('step("load", outlets=[asset("$name")])'), CONSUMER),
        "admin paused",
        strike=lambda scene: scene.set_paused("b", is_paused=True),
        undo=nothing,
        is_well=Scene.is_parsed,
        unhurt="a",
        lasts=7.5,
    ),
    # Green, but no work was done.
    Fault(
        "swallowed_error",
        (Dag('step("load", lambda: print("giving up"), lambda: time.sleep(60))', seconds={"load": 60}),),
        "no work.*took",
        undo=mend_and_clear,
    ),
    failing("now_skipped", 'step("fetch", skip) >> step("load")', "fetch.*skipped", undo=mend_and_clear),
    failing(
        "mapped_over_nothing",
        'mapped("convert", step("list", lambda: [], lambda: [0, 1, 2]))',
        "nothing to map over",
        undo=mend_and_clear,
    ),
    Fault(
        "asset_no_longer_updated",
        (Dag('step("load", outlets=[asset("$name")])', file="$a.py"), CONSUMER),
        "lake/$name",
        strike=lambda scene: scene.edit("$a.py", 'outlets=[asset("$name")]', "outlets=[]"),
        undo=restore_the_outlet,
        lead=1.7,
        lasts=7,
    ),
    # Nothing moves.
    Fault("pool_set_to_zero", (Dag(IN_POOL),) * 2, "$name.*no slots", **POOL_AT_ZERO),
    Fault(
        "pool_deleted",
        (Dag(IN_POOL),) * 2,
        "$name does not exist",
        strike=Scene.delete_pool,
        undo=lambda scene: scene.set_pool(2),
        pool_slots=2,
        lasts=4.5,
    ),
    Fault(
        "run_missed_behind_a_manual_run",
        (Dag(HOLDS_WHILE_BROKEN, "max_active_runs=1"),),
        "limit of 1 active|max_active_runs",
        strike=leave_a_manual_run_open,
        lead=1,
        lasts=7,
    ),
    # On Airflow 2, a running task that is cleared waits out its retry delay, by default five minutes.
    failing(
        "task_hangs",
        'step("load", hang, retry_delay=10)',
        "load has been running",
        undo=mend_and_clear,
        minutes=FIRST,
        lasts=18,
    ),
    Fault(
        "pool_held_by_a_hung_task",
        (
            Dag('step("load", hang, pool="$name", retry_delay=10)'),
            Dag(f'step("prepare", usually=lambda: time.sleep(5)) >> {IN_POOL}'),
        ),
        "$name.*is held by.*$a|$a: load has been running",
        undo=mend_and_clear,
        pool_slots=1,
        minutes=FIRST,
        lasts=18,
    ),
    Fault(
        "queue_without_workers",
        (Dag('step("load", queue="$name")'),) * 2,
        "No worker.*$name",
        strike=lambda scene: scene.break_tasks("name"),
        minutes=FIRST,
        lasts=18,
    ),
    # Airflow itself.
    stopped(
        "triggerer",
        "triggerer",
        "triggerer",
        7,
        (Dag('deferred() >> step("load")'),),
        unhurt="a",
        lead=0.3,
        lasts=3,
    ),
    stopped("api-server", "cannot read Airflow", "unreachable", 15, lasts=1.5),
    stopped("dag-processor", "dag processor", "dag_processor", 18, majors="3"),
    stopped("scheduler", "scheduler", "scheduler", 22),
)

HARMLESS = (
    Fault("steady", (Dag('step("fetch") >> step("load")', every=5),)),
    Fault(
        "branching",
        (Dag('branch("choose", "a") >> [step("a"), step("b")]', every=10, rests={"a": "..x", "b": "xx."}),),
    ),
    Fault("sparse_feed", (Dag('step("load", usually=skip)', every=10, rests={"load": "x.xx."}),)),
    Fault("one_retry", (Dag('passes_on_retry("load")'),)),
    Fault("asset_pair", (Dag('step("load", outlets=[asset("$name")])'), CONSUMER)),
    Fault("sensor_pair", (Dag(), Dag('sensor("$a", "load", timeout=600)'))),
    Fault("never_run", (Dag(every=None), Dag(options="is_paused_upon_creation=True", every=None))),
    Fault("good_deploy", (Dag(EDITED, file="$a.py"),), strike=lambda scene: scene.edit("$a.py", "10", "11"), lead=1.7),
    Fault(
        "pause_between_runs",
        (Dag(),),
        strike=lambda scene: scene.set_paused("a", is_paused=True),
        undo=lambda scene: scene.set_paused("a", is_paused=False),
        is_due=False,
    ),
)
