"""Keeps the library's calls from disturbing each other and the process that they run in."""

from threading import RLock

ONE_CALL_AT_A_TIME = RLock()
"""Calls from several threads take turns.

A call sets and restores state that belongs to the whole process: torch's generator and threads, NumPy's
generator, and inside pandas and scikit-learn the warning filters. Calls that overlapped would restore each
other's settings, and time each other's work.
"""
