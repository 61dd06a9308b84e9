inclusion_auc:
  _target_: bones.metrics.curves.InclusionAUC
