_target_: programs.adaptive.AdaptiveMCCoT
specialists: ${specialists}
without: []
caption: true
guide: true
threshold: 0.5 # A first answer of this confidence stands. Choose it on validation data for each new model.
samples: 2 # Further first answers to compare, for a model that gives no token probabilities.
