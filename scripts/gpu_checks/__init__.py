"""The checks of `check_gpu.py`. Each module has a table, `CHECKS`.

A module imports at its top only what torch and NumPy can run. Each check imports the rest itself, so
that a missing package skips that check alone.
"""
