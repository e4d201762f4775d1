"""`auto`: the recommender that blends several models, with weights that it finds itself."""
