_target_: bones.modalities.table.datasets.monks.Monks
