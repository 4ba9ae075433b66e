_target_: programs.baselines.iicot.IICoT
expert: ${oc.select:dataset.expert,null}
