"""The probes of factual knowledge: `consistency` and `boundary`."""
