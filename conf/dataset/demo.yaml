name: demo
path: null
split: null
cluster: null # The column that groups questions for intervals and tuning. null: the image.
answer_type: all # Or open, closed.
swap_images: false # Show each question another question's image.
