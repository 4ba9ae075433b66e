_target_: programs.baselines.visual_cot.VisualCoT
join_images: false # Put both views into one image, for a model that takes only one.
