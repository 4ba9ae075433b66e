name: file
path: null # CSV, TSV, JSON, JSON Lines, XLSX or Parquet.
split: null # Set it to test, and optimize.run refuses the file.
images: null # A folder in which to find each image by its file name.
sheet: null # A workbook's sheet, by name.
columns: {id: null, image: null, question: null, answer: null, context: null} # The file's own column names.
answer_type: all # Or open, closed.
swap_images: false # Show each question another question's image.
