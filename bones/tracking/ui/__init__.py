"""MLflow's UI: its server, the links into it and the summary runs."""
