"""Utilities for every layer: errors, the console, files, caches, settings and the device."""
