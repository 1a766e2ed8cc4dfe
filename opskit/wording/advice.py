"""What a person should do about each kind of incident."""

from __future__ import annotations

from opskit.analysis.facts.absences import AbsenceCode
from opskit.analysis.facts.failures import outlasted_timeout
from opskit.analysis.findings.checks.absent import MissingRuns, Starved
from opskit.analysis.findings.checks.gone import DagGone
from opskit.analysis.findings.checks.late import Late
from opskit.analysis.findings.checks.no_work import NoWork
from opskit.analysis.findings.checks.paused import Paused
from opskit.analysis.findings.checks.platform import Unhealthy, Unimportable
from opskit.analysis.findings.checks.stuck import BlockedPool, Deadlock, StalledTriggerer, StuckRuns, StuckTask
from opskit.analysis.findings.checks.unseen import NoSignOfLife, NoTaskRecords, Unjudged, UnmatchedGapRule, Unread
from opskit.analysis.incidents.awaited import AwaitedRun
from opskit.analysis.incidents.grouping import FailureGroup, Incident
from opskit.analysis.incidents.rerun import Fix
from opskit.analysis.situation import Situation
from opskit.diagnosis import Log
from opskit.diagnosis.causes import is_unexplained_kill
from opskit.history import History
from opskit.history.coverage import STOPPED_CHECK
from opskit.history.frames import rows_of
from opskit.wording.by_hand import by_hand
from opskit.wording.findings import sentences

_BY_ERROR = {
    "connection": "Check that the other system is up; a re-run should then pass.",
    "credentials": "Fix the credentials or permissions first; a re-run alone will fail again.",
    "missing_input": "Re-run once what it needs exists.",
    "bad_data": "Look at the data first; a re-run on the same data will fail again.",
    "code": "Fix the code first; a re-run alone will fail again.",
    "resources": "First free or raise the memory, disk or quota that ran out; a re-run alone may fail again.",
    "timeout": "A re-run may pass; if not, find what is slow or raise the limit.",
    "stopped": "Find out who or what stopped it before you re-run it.",
    "lost": "Airflow lost the task. Check its workers and the scheduler's log; a re-run may then pass.",
}
_KILLED = (
    "Its log does not say what killed it. Look for an out-of-memory kill in the worker's or pod's events, "
    "and otherwise for a restart or a person."
)
_SCHEDULER = "Check that the scheduler is running, and read its log."
_BY_ABSENCE: dict[AbsenceCode, str] = {
    "import_error": "Fix the DAG's file, or roll it back.",
    "asset": "Get the task that gives the asset to succeed.",
    "catching_up": "Nothing, unless it cannot wait. A higher max_active_runs clears the backlog sooner.",
    "falling_behind": "Shorten its runs, raise max_active_runs, or schedule it less often.",
    "other_interval": "Delete the run that has its logical date, and then backfill.",
    "run_limit": "Get the open run to finish, or mark it failed.",
}
_WHILE_STUCK = {
    "running": "Read its log. If it has hung, clear it: Airflow then stops it and starts it again.",
    "retrying": "Read its last log: every try so far has failed.",
    "retry_wait": _SCHEDULER,
    "queued": "Check that a worker serves its queue and has room.",
    "sensing": "Find out why what it waits for has not come.",
    "deferred": "Find out why what it waits for has not come, and check the triggerer.",
    "awaiting_input": "Answer its request on Airflow's pages.",
}


def advice_for(situation: Situation, incident: Incident, fix: Fix) -> str | None:
    """What to do before the commands of `fix`, and the steps of it that have no command."""
    if incident.head.until:
        return None
    log = situation.present_log_of(incident)
    if first_step := _first_step(incident, situation.history):
        return sentences(first_step, by_hand(fix))
    after_a_change = _after_a_change(situation, incident, log)
    may_need_new_code = after_a_change or not log or log.category in ("code", "unknown")
    old_code = may_need_new_code and _for_a_versioned_bundle(situation.history, incident)
    return sentences(after_a_change or (log and _for_error(log)), old_code, by_hand(fix)) or None


def _for_error(log: Log) -> str | None:
    is_killed = log.category == "resources" and is_unexplained_kill(log.exception or "")
    return _KILLED if is_killed else _BY_ERROR.get(log.category)


def _for_a_versioned_bundle(h: History, incident: Incident) -> str | None:
    """Unless the site has said otherwise, Airflow re-runs a run on the version of the bundle that it began with."""
    if not isinstance(incident.head, FailureGroup):
        return None
    failures = (streak.failures[-1] for streak in incident.head.failing)
    if not any(rows_of(h.runs, one.dag_id, run_id=one.run_id).bundle_version.notna().any() for one in failures):
        return None
    if h.source.server.release < (3, 1):
        return "A clear re-runs this run's own version of the DAG bundle, so changed code needs a new run."
    return (
        "The command may re-run this run's own version of the DAG bundle. "
        "To run changed code, clear in Airflow's pages and choose the latest bundle version."
    )


def _after_a_change(situation: Situation, incident: Incident, log: Log | None) -> str | None:
    """A deploy is not blamed for what the platform did, nor for an outage that other DAGs share."""
    head = incident.head
    category = log.category if log else "unknown"
    if not isinstance(head, FailureGroup) or category in ("lost", "stopped"):
        return None
    if not (comparison := situation.changes.before(head)) or (len(incident.dags_at_cause) > 1 and category != "code"):
        return None
    if comparison.was_edited_since_last_try and category in ("code", "unknown"):
        return "The code has changed since the last try, so a re-run may pass."
    tries = comparison.failed_tries_since_change
    # One such failure is as likely to be another system's.
    if not tries or (tries == 1 and category in ("connection", "credentials", "timeout", "resources")):
        return None
    which = "The one try" if tries == 1 else f"Each of the {tries:,} tries"
    return f"{which} since the code changed has failed. Mend the code or roll it back first, and then re-run."


def _first_step(incident: Incident, h: History) -> str | None:
    source = h.source
    match finding := incident.head:
        case FailureGroup(awaited=AwaitedRun() as awaited):
            return _for_sensor(awaited, h)
        case FailureGroup() if _is_all_cleared(finding):
            return "It has been cleared or marked. Check that it passes."
        case FailureGroup() if _is_a_runs_timeout(finding, h):
            return "Find what is slow, or raise dagrun_timeout; a re-run alone may time out again."
        case Paused():
            return f"If it is on purpose, say so with `{source.command(f'ack {finding.dag_id}')}`. If not, unpause it."
        case NoWork():
            ack = source.command(f"ack {finding.dag_id}")
            return f"Read its last log, and check its input. If this is right, say so with `{ack}`."
        case Starved() if finding.reason.code == "asset":
            return "Find out why nothing updates that asset. If the DAG is no longer needed, pause it."
        case MissingRuns():
            return _BY_ABSENCE.get(finding.reason.code, _SCHEDULER)
        case DagGone():
            return "Restore its file, or find what stops Airflow from reading it."
        case StuckTask():
            return _for_stuck_task(finding)
        case StuckRuns():
            return _SCHEDULER
        case BlockedPool(exists=False):
            return "Create the pool, or correct its name in the DAG."
        case BlockedPool(stuck=()):
            return "Give the pool more slots, or stop what holds it." if finding.slots else "Give the pool some slots."
        case BlockedPool():
            return "Read the logs of the stuck tasks. Clearing them, or marking them failed, frees their slots."
        case Deadlock():
            return "Mark one of these runs failed, or raise the limit that they wait for."
        case StalledTriggerer():
            return "Restart the triggerer, and read its log."
        case Unimportable():
            return "Fix the file, or roll it back."
        case Unhealthy():
            return f"Check that the {finding.part.component.replace('_', ' ')} is running, and read its log."
        case Late():
            return f"Tell those who need it. `{source.command(f'explain {finding.dag_id}')}` shows where its time goes."
        case Unjudged() | UnmatchedGapRule():
            return "Correct the rule in the settings."
        case Unread() if finding.spot.table == STOPPED_CHECK:
            return "Start it again, and read its log. If it is not wanted, delete the store's opskit_alerts folder."
        case Unread() | NoTaskRecords() | NoSignOfLife():
            return "`opskit doctor` tests the source. Until this is mended, look at Airflow yourself."
    return None


def _is_all_cleared(group: FailureGroup) -> bool:
    return all(one.is_cleared or one.recovered_at for streak in group.failing for one in streak.failures)


def _is_a_runs_timeout(group: FailureGroup, h: History) -> bool:
    latest = group.cause.direct[0].failures[-1]
    return latest.how == "no_task" and outlasted_timeout(h, latest) is not None


def _for_sensor(awaited: AwaitedRun, h: History) -> str:
    if awaited.holder.dag_id not in h.dags.dag_id.to_numpy():
        return "Check the sensor's external_dag_id, and that this account may see that DAG. Re-run only after that."
    if awaited.done_at:
        return "What it waited for is now done, so a re-run should pass."
    if awaited.state == "skipped":
        return "A re-run alone will time out again. Run what was skipped, or mark the sensor if it was not needed."
    return f"Get that run of {awaited.holder.dag_id} to succeed first; a re-run alone will time out again."


def _for_stuck_task(finding: StuckTask) -> str:
    chain = finding.chain
    if finding.shared_cause:
        return "Check that workers for this queue are running, have room, and can reach the broker."
    if chain and chain.failure:
        return "Re-run what it waits for, or mark that as a success."
    if chain and chain.wait.needs_slots:
        return "Give the pool more slots, or lower the task's pool_slots."
    if chain and chain.links[0].holders:
        return "Find out why what it waits for has not finished."
    return _WHILE_STUCK.get(finding.first.phase, _SCHEDULER)
