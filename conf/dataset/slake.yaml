name: slake
split: null # paper, test, validation or train. null: paper to answer, validation to compile.
path: null # The official download. null: the hub's copy.
root: null # For sweeps, in place of path: a folder that holds each download under its dataset's name.
hub: BoKelvin/SLAKE
expert: medical expert # The role that IICoT's guide is written in.
answer_type: all # Or open, closed.
swap_images: false # Show each question another question's image.
