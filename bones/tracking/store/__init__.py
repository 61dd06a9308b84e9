"""Opens an MLflow store, writes runs to it and reads them back as a table."""
