name: anatomy
abilities: Tells which organ or structure is involved, and a lesion's anatomical position and relations.
