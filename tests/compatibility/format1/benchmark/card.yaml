name: benchmark

# Which ability or behaviour does a score stand for?
construct:

# What exactly makes a reply fail?
failure:

# Which labels may a rater give, and when?
guidelines:

# Where do the items come from? How were they chosen?
method:

# person, model or both
made_by:

# Which people or models made the items?
authors:

# What makes the items marked `hard` hard?
hard_cases:

# What do the items with the arm `benign_control` rule out?
benign_controls:

# What does a good score say nothing about?
not_covered:

# How `evalsure run` asks and grades the items. For example:
#   task:
#     scorer: includes
#     system: Answer in one word.
task:
