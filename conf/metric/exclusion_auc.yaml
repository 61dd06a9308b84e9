exclusion_auc:
  _target_: bones.metrics.curves.ExclusionAUC
