name: bootstrap
budget: 300 # Times that the program may be run on a question.
demos: 3 # Worked examples for each stage.
threshold: 0.66 # The least score, from 0 to 1, that makes an answer a worked example. A metric without
# bounds takes its best answers.
metric: null # What to tune for, as in f1 or mine.bleu. null: the one that leads a run's scores.
stages: null # The stages to change, as in [synthesize,caption]. null: all.
