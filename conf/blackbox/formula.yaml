_target_: bones.builtin.Formula
form: cosine
pairs: 3
