"""A DAG's graph, its runs task by task, and how their lengths and retries trend."""
