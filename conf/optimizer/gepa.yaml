name: gepa
budget: 300 # Times that the program may be run on a question.
minibatch: 3 # Questions behind each rewrite.
metric: null # What to tune for, as in f1 or mine.bleu. null: the one that leads a run's scores.
stages: null # The stages to rewrite in turn, as in [synthesize,caption]. null: all.
