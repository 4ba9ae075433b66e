_target_: programs.baselines.cantor_med.CantorMed
specialists: ${specialists}
