# @package _global_
# Chooses the settings under explainer_variant/training/brief, for the quick start.
