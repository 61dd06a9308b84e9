_target_: bones.builtin.Magic
url: https://archive.ics.uci.edu/ml/machine-learning-databases/magic/magic04.data
sha256: e9314b7ebd4b4b59a3b3d65f7316663963777b16a46786877651dbbaa640b36a
