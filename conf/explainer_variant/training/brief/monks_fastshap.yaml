# Monks has 432 rows, for which a quarter of the usual steps will do.
steps: 1000
