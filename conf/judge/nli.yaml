# Words settle the plain cases, and entailment the rest. docs/scores.md gives the rules.
backend: nli
name: facebook/bart-large-mnli
revision: null
device: auto
dtype: auto
covers: 0.3 # Grade 4 if the answer entails the reference with this probability.
follows: 0.5 # Otherwise grade 3 if the reference entails the answer with this probability.
