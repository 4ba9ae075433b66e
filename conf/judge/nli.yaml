# Entailment in both directions. docs/scores.md says how the thresholds were chosen.
backend: nli
name: facebook/bart-large-mnli
revision: null
device: auto
dtype: auto
covers: 0.3 # Grade 4 if the answer entails the reference with this probability.
follows: 0.5 # Otherwise grade 3 if the reference entails the answer with this probability.
