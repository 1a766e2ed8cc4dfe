"""Delivery of messages. Standard library and httpx only, so that it runs on Airflow workers."""
