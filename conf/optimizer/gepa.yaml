name: gepa
budget: 300 # Times that the program may be run on a question.
minibatch: 3 # Questions behind each rewrite.
stages: null # The stages to rewrite in turn, as in [synthesize,caption]. null: all.
