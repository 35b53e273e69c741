# Signing off an upgrade. See docs/claims.md.
source: ../runs/new
system: py:app.py:new
task: sums
items: 400
score: accuracy
require_recorded: true

claims:
  - name: No worse than the current version
    primary: true
    baseline: ../runs/old
    margin: 3%

  - name: Accurate overall
    at_least: 95%

  - name: Rarely wrong on large numbers
    group: large
    acceptable: 1%
