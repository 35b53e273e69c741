"""Published benchmarks, one to a module, each with `build(options) -> Task`.

Prompts, delimiters, stop strings and metrics are those of lm-evaluation-harness 0.4.13, so that
scores compare. Changing any of them is a new version of the task.
"""
