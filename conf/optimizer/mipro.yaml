name: mipro
budget: 300 # Times that the program may be run on a question. It sets the number of trials.
candidates: 4 # Instructions proposed for each stage.
demos: 0 # Worked examples for each text stage.
metric: null # What to tune for, as in f1 or mine.bleu. null: the one that leads a run's scores.
stages: null # The stages to change, as in [synthesize,caption]. null: all.
