# @package _global_
# The explainers train as their own files say.
