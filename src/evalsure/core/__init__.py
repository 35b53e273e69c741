"""The records and protocols that every other layer shares."""
