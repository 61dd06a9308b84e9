"""Statistics, sentences, tables and plots, all computed from a table that has one row per run.

The table's columns are the runs' tags and metrics, a few of their params, and `run_id`, `status`,
`start_time` and `timed_on`.
"""
