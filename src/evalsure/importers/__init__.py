"""Results that something else wrote: the logs of other tools, exports and plain tables."""
