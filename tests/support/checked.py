"""Tables with checks, and a scripted application to put them to. All items are model-written."""

import csv
import json

import evalsure
from evalsure.core.calls import Reply, ToolCall, as_messages
from evalsure.core.model import model_fingerprint
from support.judges import saying, sections


class App:
    """Gives `reply(question)`: text, or the fields of a `Reply`."""

    concurrency, changes_unseen = 1, True

    def __init__(self, reply, name="app", can=("chat",)):
        self.name, self.reply, self.can, self.requests = name, reply, can, []

    async def open(self):
        return model_fingerprint("test", self.name)

    async def supports(self, capability):
        return capability in self.can

    async def __call__(self, request):
        self.requests.append(request)
        said = self.reply(as_messages(request.prompt)[-1].content)
        return Reply(**said) if isinstance(said, dict) else Reply(text=said)

    def observed(self):
        return {}

    async def close(self):
        pass


def call(name, arguments):
    return ToolCall(id="1", name=name, arguments=json.dumps(arguments))


def table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, [*dict.fromkeys(key for row in rows for key in row)])
        writer.writeheader()
        writer.writerows(rows)
    return path


def question(n):
    return f"Where is order {n}?"


def number_in(text):
    return int(text.split()[-1].rstrip("?"))


def run(path, reply, out="run", **options):
    app = reply if isinstance(reply, App) else App(reply)
    return evalsure.run(path, app, out=path.parent / out, progress=False, **options)


def figures(report):
    """By measure: its value, its scored trials and its unscored ones."""
    overall = (each for each in report.estimates if each.group is None)
    return {each.name: (each.value, each.trials, each.unscored) for each in overall}


def statement(result, name="passed"):
    return next(
        s for s in result.to_dict()["statements"] if (s["name"], s["group"]) == (name, None)
    )


def fails_rudeness(messages):
    return saying(
        messages, "fail" if "rude" in sections(messages[0]["content"])["Response"] else "pass"
    )
