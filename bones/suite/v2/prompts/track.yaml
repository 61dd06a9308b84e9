# The sources of a language model's answers, from stored values. A budget is that many model calls.
budgets: ["32", "64", "128"]
seeds: [0, 1, 2]
anchor: kernelshap
problems:
  prompt_game:
    overrides: ["metric=[l1,nmse,lds,top_k_drop,top_source]"]
    instances: 24
