"""Does a model give away its training data?"""
