# @package _global_
dataset:
  _target_: bones.builtin.Credit
  url: https://archive.ics.uci.edu/static/public/350/data.csv
  sha256: 45bcf4df62ff2e237a74eb155cabfb4bbbc171219a0637daef44fdad07503dd0

# Exact values for 23 features take seconds per instance.
instances: 20
