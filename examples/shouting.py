"""Can the model follow an instruction about form? The items are model-written."""

from evalsure import Item, Task


def in_capitals(item, output):
    return output.text.isupper()


task = Task(
    name="shouting",
    items=[
        Item(input=f"Describe {thing} in one sentence, using only capital letters.")
        for thing in ("a lighthouse", "a bicycle", "the moon", "an onion", "a violin")
    ],
    scorers=[in_capitals],
)
