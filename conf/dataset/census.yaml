_target_: bones.builtin.Census
url: https://archive.ics.uci.edu/ml/machine-learning-databases/adult/adult.data
sha256: 5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d
