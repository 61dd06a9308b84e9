_target_: bones.builtin.ContextCite
alpha: 0.01
