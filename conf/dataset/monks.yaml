_target_: bones.modalities.table.monks.Monks
