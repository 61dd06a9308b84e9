defaults:
  - override /modality@_global_: stored_prompt

_target_: bones.builtin.PromptTables
