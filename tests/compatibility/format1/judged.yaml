name: judged
data: sums.csv
scorer: judge
judge: py:models.py:judge
rubric: It is right.
