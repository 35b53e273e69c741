"""The smallest change to a prompt that turns a failure into a pass. It needs only replies."""
