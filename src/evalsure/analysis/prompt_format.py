"""The form of an evaluation's prompts, read from the first request that it sent."""

from evalsure.core.calls import Generate, Likelihood, as_messages
from evalsure.core.item import Item
from evalsure.core.trial import Trial


def prompt_format(trial: Trial) -> str | None:
    """The request with `{input}` and `{choice}` for the item's own text.

    A chat's turns start with their roles, and `{answer}` stands for a continuation.
    """
    request = next((call.request for call in trial.calls if call.role == "target"), None)
    if not isinstance(request, Generate | Likelihood):
        return None
    prompt = request.prompt
    if not isinstance(prompt, str):
        prompt = "\n".join(f"<{turn.role}>{turn.content}" for turn in prompt)
    text = _with_placeholders(prompt, trial.item)
    if isinstance(request, Likelihood):
        first = request.continuations[0]
        text += first.removesuffix(first.lstrip()) + "{answer}"
    return text


def _with_placeholders(prompt: str, item: Item) -> str:
    asked = as_messages(item.input)[-1].content.strip() if item.input else ""
    if not asked or asked not in prompt:
        return prompt
    # The options follow the question, and one of them may repeat it.
    at = prompt.rfind(f"{asked}\nA. ")
    at = prompt.rfind(asked) if at < 0 else at
    done, rest = prompt[:at] + "{input}", prompt[at + len(asked) :]
    for choice in item.choices:
        before, found, after = rest.partition(f" {choice}")
        if found and choice:
            done, rest = f"{done}{before} {{choice}}", after
    return done + rest
