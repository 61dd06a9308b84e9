"""What users see in MLflow's UI: the server, the links and the summary runs."""
