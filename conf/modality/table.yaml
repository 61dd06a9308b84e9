# @package _global_
# The defaults in config.yaml are those of tables.
