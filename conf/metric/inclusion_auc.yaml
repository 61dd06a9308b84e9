inclusion_auc:
  _target_: bones.builtin.InclusionAUC
