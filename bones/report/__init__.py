"""P-scores, statistics, tables and plots: pure functions of a table that has one row per run.

The table's columns are the runs' tags and metrics, a few of their params, and `run_id`, `status`,
`start_time` and `timed_on`.
"""
