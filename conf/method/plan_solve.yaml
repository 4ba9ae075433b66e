_target_: programs.baselines.plan_solve.PlanSolve
