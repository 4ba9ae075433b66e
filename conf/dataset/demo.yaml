name: demo
path: null
split: null
answer_type: all # Or open, closed.
swap_images: false # Show each question another question's image.
