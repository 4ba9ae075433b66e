name: labels
path: null # A row for each exam and a column for each finding, in any format of a question file.
findings: null # Columns, or names in a column such as Effusion|Nodule. null: all that hold yes and no.
uncertain: null # What -1 and its like mean: yes, no, or skip. Needed if the sheet has any.
blank: null # Likewise for empty cells.
question: null # The wording, with {finding} for the name. null: "Does this image show {finding}?", or "What is the {finding}?"
questions: {} # A wording for one finding: +dataset.questions.effusion="Is there pleural fluid?"
classes: {} # A column's classes from the lowest up: +dataset.classes.grade=[none,mild,severe]
split: null # Set it to test, and optimizers refuse the sheet.
images: null # A folder in which to find each image by its file name.
sheet: null # A workbook's sheet, by name.
encoding: null # Of a text file, such as cp1250. null: detected, and refused where that is not clear.
columns: {id: null, image: null, mask: null, context: null} # The sheet's own headings. image takes a list too.
cluster: null # The column that groups questions for intervals and tuning. null: the patient where known, else the image.
skip_missing: false # Leave out, and count, the exams whose image is not there.
skip_unusable: false # Leave out, and count, every row that has a problem.
swap_images: false # Show each question another question's image.
shuffle_options: false # Put each question's classes in a seeded order.
