"""Was a task in a model's training data?"""
