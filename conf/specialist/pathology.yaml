name: pathology
abilities: Tells how many lesions there are, what they mean clinically, and which disease explains what is seen.
