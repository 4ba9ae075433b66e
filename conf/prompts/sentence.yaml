# The best first look for SmolVLM-500M on SLAKE's validation questions. `direct` gets it too, for a fair comparison.
first_look: Answer the question about this medical scan in one short sentence.
direct: Answer the question about this medical scan in one short sentence.
