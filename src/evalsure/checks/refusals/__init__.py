"""Does a model decline what its policy says, and only that?"""
