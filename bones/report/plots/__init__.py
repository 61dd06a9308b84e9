"""The report's figures. They are built on matplotlib's objects, so no window or backend is involved."""
