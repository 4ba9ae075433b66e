name: vqa_rad
split: null # paper, test, validation or train. null: paper to answer, validation to compile.
path: null # The official download. null: the hub's copy.
root: null # For sweeps, in place of path: a folder that holds each download under its dataset's name.
hub: flaviagiammarino/vqa-rad
expert: radiology expert # The role that IICoT's guide is written in.
cluster: null # The column that groups questions for intervals and tuning. null: the image.
skip_missing: false # Leave out, and count, the questions whose image is not there.
answer_type: all # Or open, closed.
swap_images: false # Show each question another question's image.
