"""The commands other than a run: report, export, import, check, rerun and help."""
