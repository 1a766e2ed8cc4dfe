"""DAGs that use opskit's callbacks. Their channels come from an Airflow Variable that the tests set."""

import time
from datetime import datetime, timedelta

import airflow

from opskit import callbacks

if airflow.__version__.startswith("2"):
    from airflow import DAG
    from airflow.decorators import task
else:
    from airflow.sdk import DAG, task


def scenario(name, **options):
    return DAG(f"alert_{name}", schedule=None, start_date=datetime(2026, 1, 1), **options)


def step(task_id, work=lambda: None, **options):
    return task(work, task_id=task_id, **options)()


def five_tasks(**options_of_last):
    third = step("task3")
    [step("task1"), step("task2")] >> third
    [third, step("task4")] >> step("task5", **options_of_last)


def fail():
    raise ValueError("<!channel> password=hunter2-in-an-exception is wrong")


with scenario("every_task", default_args={"on_success_callback": callbacks.on_success.using(channels="email")}):
    five_tasks()

with scenario("last_task"):
    five_tasks(on_success_callback=callbacks.on_success.using(channels="slack"))

with scenario("overrun", default_args={"owner": "etl"}):
    step(
        "task1",
        lambda: time.sleep(30),
        retries=1,
        retry_delay=timedelta(seconds=1),
        execution_timeout=timedelta(seconds=3),
        on_retry_callback=callbacks.on_retry.using(channels="email"),
        on_failure_callback=callbacks.on_failure.using(channels="email"),
    )

with scenario("parallel", on_failure_callback=callbacks.on_failure.using(channels="slack")):
    step("left", fail)
    step("right", fail)


def to_whoever_asked(context):
    return context["ti"].xcom_pull(task_ids="ask")


with scenario("from_inside"):
    step("ask", lambda: "asker@example.com") >> step(
        "tell",
        lambda: callbacks.notify("12 rows were dropped", to=to_whoever_asked, channels="email"),
        on_execute_callback=callbacks.on_execute.using(channels="email"),
    )
