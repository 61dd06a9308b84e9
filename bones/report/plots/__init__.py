"""The report's figures. They use matplotlib's objects without pyplot, so they need no display."""
