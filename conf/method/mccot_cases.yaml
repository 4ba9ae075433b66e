_target_: programs.cases.methods.MCCoTCases
specialists: ${specialists}
without: []
caption: true
guide: true
consult: null # Whether the specialists and the LLM take part. null: yes, unless the LLM is one of the small ones.
bar: null # The share of questions that the models get right. null: 0.3 for the small ones, else 0.5.
sure: 0.6 # Without consult: the confidence from which the vision model's own answer is not set beside cases.
neighbours: 5 # How many cases vote.
shown: 3 # The most cases that the models are shown.
images: 2 # Of how many of those the vision model sees the image, if it takes several.
image_weight: 1.0 # Of the image in nearness, beside the question's 1. 0 is a control: the question alone.
