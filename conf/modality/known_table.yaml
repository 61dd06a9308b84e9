# @package _global_
# Synthetic tables that know their distribution. With a formula, their conditional values are exact.
defaults:
  - override /blackbox: formula
