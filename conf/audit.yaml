defaults:
  - common
  - _self_
  - dataset: demo
  - executor: local

checks: null # Some of the checks, and your own, as in [no_image,hint,mine.rotated]. null: the eleven usual ones.
reword: rules # What rewords questions: rules, for English and at no call, or llm.
images: true # false: audit.html shows no image.
limit: null # Audit a seeded sample of this many questions.
seed: 0
repeat: 0
out: null # The folder for audit.html, audit.json and the runs. null: under runs/, named after the settings.
keep_tuned_on: false
dry_run: false # Print calls and cost, and call nothing.
