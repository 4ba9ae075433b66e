name: pmc_vqa
split: null # test or train. null: test to answer, train to compile.
path: null # The official download, zipped or not. null: fetch it from the hub.
root: null # For sweeps, in place of path: a folder that holds each download under its dataset's name.
hub: RadGenome/PMC-VQA
version: null # 2, 1, or clean for version 1's checked test questions. null: 2, unless the download holds only 1.
cluster: null # The column that groups questions for intervals and tuning. null: the image.
skip_missing: false # Leave out, and count, the questions whose image is not there.
answer_type: all # Or open, closed.
swap_images: false # Show each question another question's image.
shuffle_options: false # Put each question's options in a seeded order.
