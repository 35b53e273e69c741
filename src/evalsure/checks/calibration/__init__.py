"""Is a model right as often as it is sure?"""
