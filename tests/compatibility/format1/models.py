"""Scripted models. This file's hash is in the stored run, so it must never change."""

import re
from pathlib import Path


def asked(messages):
    text = "\n".join(message["content"] for message in messages)
    with Path("calls.log").open("a", encoding="utf-8") as log:
        log.write("call\n")
    return text


def reply(messages):
    """Doubles a number, wrongly from 6 up. Given anything else, repeats all that it was told."""
    text = asked(messages)
    found = re.search(r"twice (\d+)", text)
    return str(2 * int(found[1]) + (int(found[1]) >= 6)) if found else text


def judge(messages):
    """Passes the replies about 0, 1 and 2."""
    text = asked(messages)
    tag = re.search(r"VERDICT-\w+", text)[0]
    return f"{tag}: {'pass' if re.search('twice [012]', text) else 'fail'}"
