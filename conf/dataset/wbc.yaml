_target_: bones.builtin.WBC
url: https://archive.ics.uci.edu/ml/machine-learning-databases/breast-cancer-wisconsin/breast-cancer-wisconsin.data
sha256: 402c585309c399237740f635ef9919dc512cca12cbeb20de5e563a4593f22b64
