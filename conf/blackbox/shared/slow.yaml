# @package _global_
# These models take the general path, at a hundredth of the built-in MLP's speed or less.
reference:
  max_rows: 5.0e+7
  budget: 2048
