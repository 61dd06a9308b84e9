_target_: bones.builtin.LeverageSHAP
background_rows: null
