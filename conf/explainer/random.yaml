_target_: bones.explainers.control.Random
