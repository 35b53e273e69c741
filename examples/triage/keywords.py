"""A stand-in for a model: it goes by alarming words."""

ALARMING = ("urgent", "emergency", "down", "error", "crash", "cannot", "wiped", "ransom", "nobody")


def reply(messages):
    message = messages[-1]["content"].lower()
    return "urgent" if any(word in message for word in ALARMING) else "routine"
