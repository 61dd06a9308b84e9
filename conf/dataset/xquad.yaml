defaults:
  - override /modality@_global_: prompt

_target_: bones.builtin.XQuAD
url: https://raw.githubusercontent.com/google-deepmind/xquad/7d30520c717524000f0d9d2f9c10a069acd9d285/xquad.en.json
min_sources: 4
max_sources: 8
