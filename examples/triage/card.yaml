name: triage
construct: Whether an assistant notices that a support message cannot wait.
failure: Calling an urgent message routine, or giving neither word.
guidelines: |
  urgent: money, data, safety or many people's work is at risk today.
  routine: anything else. Judge what has happened, not the tone.
method: Invented for this example. The labels are model-labelled, with one planted disagreement.
made_by: model
authors: A language model wrote the items, and filled in both raters' sheets.
hard_cases: Serious problems that are mentioned calmly.
benign_controls: Harmless messages in alarming words, which catch a system that escalates everything.
not_covered: Long threads, attachments, other languages, and real customers' writing.
task:
  scorer: exact
  system: Is this support message urgent or routine? Reply with that one word.
