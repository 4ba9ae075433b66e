_target_: programs.cases.methods.NearestCases
neighbours: 5 # How many cases vote.
image_weight: 1.0 # Of the image in nearness, beside the question's 1. 0 is a control: the question alone.
