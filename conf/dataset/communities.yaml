defaults:
  - override /modality@_global_: wide_table

_target_: bones.builtin.Communities
url: https://raw.githubusercontent.com/shap/shap/edb34644a218127437f9e6bb1588bc3246a2c222/data/CommViolPredUnnormalizedData.txt
sha256: b090072d0e8d140a936d2411704ed29b2681e4805b805a9c8c6bdb072c5416c3
