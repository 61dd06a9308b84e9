defaults:
  - override /modality@_global_: prompt

_target_: bones.builtin.PromptFile
path: ???
# The names of each object's fields. An answer and a label are optional.
question: question
sources: sources
answer: answer
label: label
