# The items in quiz.csv are model-written.
name: quiz-two-shot
data: quiz.csv
system: Answer with a number and nothing else.
prompt: |
  Topic: {{ category }}
  Question: {{ question }}
  Answer:
shots: 2
scorer: number
max_tokens: 16
