_target_: programs.baselines.qd_caption.QDCaption
encoder: sentence-transformers/all-MiniLM-L6-v2
