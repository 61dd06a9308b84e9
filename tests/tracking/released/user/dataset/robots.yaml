_target_: bones.data.monks.Monks
