# A margin between the README's two models, as a claims file. The items in trivia.csv are model-written.
source: ../runs/candidate    # paths are relative to this file
system: HuggingFaceTB/SmolLM2-360M-Instruct
task: trivia                 # the table's name
score: accuracy
claims:
  - name: No worse than the current model
    baseline: ../runs/current
    margin: 5%
