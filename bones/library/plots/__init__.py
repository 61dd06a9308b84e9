"""The plots of the library's results."""
