import evalsure

WORDS = ["level", "stressed", "drawer", "radar", "diaper", "kayak", "regal", "straw"]


def task():
    items = [evalsure.Item(input=f"Spell backwards: {word}", target=word[::-1]) for word in WORDS]
    return evalsure.Task(name="backwards", items=items, scorers=["exact", "same_letters"])


def same_letters(item, output):
    return sorted(output.text.strip().lower()) == sorted(item.target)


def speller(name):
    if name not in ("forwards", "backwards"):
        raise evalsure.InputError(f'No speller "{name}". Use forwards or backwards.')

    def reply(messages):
        word = messages[-1]["content"].split()[-1]
        return word if name == "forwards" else word[::-1]

    return reply
