name: mmmu_health
split: null # validation, test, or train for its dev. null: validation to answer, train to compile.
path: null # The official download, zipped or not. null: fetch it from the hub.
root: null # For sweeps, in place of path: a folder that holds each download under its dataset's name.
hub: MMMU/MMMU
cluster: null # The column that groups questions for intervals and tuning. null: the image.
skip_missing: false # Leave out, and count, the questions whose image is not there.
answer_type: all # Or open, closed.
swap_images: false # Show each question another question's image.
shuffle_options: false # Put each question's options in a seeded order.
