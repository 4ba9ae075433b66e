from backends.local.encoders import rank_by_similarity as rank_by_similarity
