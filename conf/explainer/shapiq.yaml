_target_: bones.builtin.Shapiq
approximator: KernelSHAP
options: null
background_rows: null
