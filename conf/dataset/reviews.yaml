defaults:
  - override /modality@_global_: text

_target_: bones.builtin.Reviews
url: https://raw.githubusercontent.com/ggreen/ml.net.playground/d2c5ba53cd5a4394f58ffd3df65bb53c50674e37/sentiment%20labelled%20sentences
