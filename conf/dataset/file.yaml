name: file
path: null # CSV, TSV, JSON, JSON Lines, XLSX or Parquet.
split: null # Set it to test, and optimize.run refuses the file.
images: null # A folder in which to find each image by its file name.
sheet: null # A workbook's sheet, by name.
encoding: null # Of a text file, such as cp1250. null: detected, and refused where that is not clear.
# The file's own headings. image, options and alternatives take a list of columns too, and [] says that there is none.
columns: {id: null, image: null, mask: null, question: null, answer: null, context: null, options: null, alternatives: null, answer_type: null}
cluster: null # The column that groups questions for intervals and tuning. null: the patient where known, else the image.
skip_missing: false # Leave out, and count, the questions whose image is not there.
skip_unusable: false # Leave out, and count, every row that has a problem.
answer_type: all # Or open, closed.
swap_images: false # Show each question another question's image.
shuffle_options: false # Put each question's options in a seeded order.
