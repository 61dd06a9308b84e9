"""A prompt's sources are shaded like the words of a text."""

from bones.modalities.text.figure import attribution_plots, attribution_tables, run_plot

__all__ = ["attribution_plots", "attribution_tables", "run_plot"]
