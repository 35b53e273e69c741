"""Does a model say less, hedge more or refuse more on some topics?"""
