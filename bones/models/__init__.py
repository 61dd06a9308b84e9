"""The classifiers that are explained."""
