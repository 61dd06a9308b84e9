exclusion_auc:
  _target_: bones.builtin.ExclusionAUC
