"""Each tool's replies in one form: {(prompt, continuation): logprob} or {prompt: [texts]}."""

import json

from processes import EVALSURE, run


def of_evalsure(folder):
    replies = {}
    for line in run(*EVALSURE, "export", folder).output.split("\n")[:-1]:
        for call in json.loads(line)["calls"]:
            request, reply = call["request"], call["reply"]
            if request["kind"] == "generate":
                replies.setdefault(request["prompt"], []).append(reply["text"])
            else:
                keys = [(request["prompt"], ending) for ending in request["continuations"]]
                replies.update(zip(keys, reply["logprobs"], strict=True))
    return replies


def of_lm_eval(result):
    replies = {}
    for sample in result["samples"]:
        for (prompt, asked), repeats in zip(sample["requests"], sample["replies"], strict=True):
            if isinstance(asked, str):
                replies[prompt, asked] = repeats[0][0]
            else:
                replies.setdefault(prompt, []).extend(repeats)
    return replies
