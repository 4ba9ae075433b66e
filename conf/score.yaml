defaults:
  - common
  - _self_

out: null # The run folder to make from a file of predictions.
name: null # What tables call that run. null: the file's name.
# The file's own column names.
columns:
  {id: null, image: null, question: null, answer: null, pred: null, options: null, alternatives: null, context: null, answer_type: null}
sheet: null # Of a workbook.
encoding: null # Of a text file, such as cp1250. null: as for dataset.encoding.
cluster: null # The column by which intervals are grouped, such as a site. null: the patient, or else the image.
