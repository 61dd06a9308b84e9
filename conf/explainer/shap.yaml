_target_: bones.builtin.Shap
algorithm: kernel
background_rows: null
