name: radiology
abilities: Tells the imaging modality, the imaging plane, where a lesion lies in the image, and what colour and contrast say about tissue and abnormality.
