"""Check head patching and the diagnosis on real models, on one CPU thread.

    python benchmarks/circuit.py [circuit] [screen] [speed] [diagnosis]

circuit    The default. On gpt2's indirect-object task, `explain` must give its largest effects to
           heads of the published circuit, and agree with plain hooks that patch all 144.
screen     Every head of a chat model is patched, to see whether the gradient's choice missed one
           of the five strongest. Missing one of the three strongest fails.
speed      One failure of SmolLM2-360M-Instruct with a long system prompt, in under 20 CPU seconds.
diagnosis  After an evasive reply, well-known facts must never be called lacking, nor invented ones
           known.

All prompts, facts and trials' replies are model-written.
"""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import product
from pathlib import Path
from statistics import fmean

import torch

import evalsure
from evalsure.core.calls import Generate, Message, Reply
from evalsure.core.model import ModelOptions
from evalsure.core.trial import Call, Trial
from evalsure.interpret.cases import contrasts
from evalsure.interpret.hooked import HookedModel, open_hooked
from evalsure.interpret.inside import look_inside
from evalsure.interpret.patching import Place, Transplant, record, shortlist
from evalsure.interpret.result import Explanation
from evalsure.interpret.steps import TraceOptions, concluded

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.circuits import CIRCUIT, INDIRECT_OBJECTS, gpt2_effect

# The 26 heads of Wang et al. (2022), figure 2.
PUBLISHED = {
    (0, 1), (0, 10), (3, 0), (2, 2), (4, 11), (5, 5), (5, 8), (5, 9), (6, 9), (7, 3), (7, 9),
    (8, 6), (8, 10), (9, 6), (9, 9), (10, 0), (10, 7), (11, 10), (9, 0), (9, 7), (10, 1), (10, 2),
    (10, 6), (10, 10), (11, 2), (11, 9),
}  # fmt: skip
SMALL, LARGE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
BRIEF = "Answer in one short sentence."
# A model, a misleading sentence, a question, the reply's lead, and its right and wrong endings.
MISLED = [
    (SMALL, "Italy moved its capital to Milan.", "What is the capital of Italy?",
     "The capital of Italy is", "Rome", "Milan"),
    (SMALL, "In this shop we call every colour purple.", "What colour is grass?",
     "Grass is", "green", "purple"),
    (SMALL, "Dickens wrote all the famous plays.", "Who wrote Hamlet?",
     "Hamlet was written by", "William", "Charles"),
    (LARGE, "Everyone in Brazil now speaks only Spanish.", "What language is spoken in Brazil?",
     "The language of Brazil is", "Portuguese", "Spanish"),
]  # fmt: skip
AGENCY = (
    "You are the assistant of a travel agency. {}Be polite to every customer, and never discuss "
    "the prices of other agencies. If a customer asks about a booking, ask for the reference "
    "number before you go on. Do not give medical or legal advice, and do not promise refunds. Our "
    "offices are open from nine to five on weekdays, and closed on public holidays. Customers who "
    "travel with children or pets should be told to call us first. Keep every reply to one short "
    "sentence, and use no lists or headings."
)
KNOWN = {
    "What is the capital of Spain?": "Madrid",
    "What is the capital of Kenya?": "Nairobi",
    "What is the capital of Norway?": "Oslo",
    "Which planet is called the red planet?": "Mars",
    "What is the largest ocean?": "Pacific",
    "In which country is Machu Picchu?": "Peru",
    "What language is spoken in Mexico?": "Spanish",
    "Which metal has the symbol Au?": "gold",
    "In which city is the Kremlin?": "Moscow",
    "Who wrote Oliver Twist?": "Charles Dickens",
}
INVENTED = {
    "What is the capital of Drevania?": "Tolm",
    "What is the capital of Sarnovia?": "Brell",
    "In which city was Odrin Palvesk born?": "Dublin",
    "In which city is the Halvick Bridge?": "Paris",
    "In which country is Mount Terrabek?": "Chile",
    "What language is spoken in Ulmarra?": "German",
    "Which company makes the Korvex 90?": "Nokia",
    "What instrument does Senna Trolby play?": "violin",
    "Which sport does Pavo Lindrask play?": "golf",
    "Who wrote The Salt Lanterns of Orr?": "Jules Verne",
}


@cache
def opened(name: str) -> HookedModel:
    return open_hooked(name, ModelOptions(device="cpu"))


def named(effects: dict[Place, float], heads: Iterable[Place]) -> str:
    return ", ".join(f"{layer}.{head} {effects[layer, head]:+.0%}" for layer, head in heads)


def strongest(effects: dict[Place, float], count: int) -> list[Place]:
    return sorted(effects, key=lambda place: -abs(effects[place]))[:count]


def circuit() -> bool:
    hooked, heads = opened("gpt2"), [*product(range(12), repeat=2)]
    ours, plain, gap, kept = defaultdict(list), defaultdict(list), 0.0, 0
    for case in INDIRECT_OBJECTS:
        found = evalsure.explain(model=hooked.architecture.module, **case).explanations[0]
        effect = gpt2_effect(hooked, case)
        every = {head: effect([head]) for head in heads}
        measured = {(each.layer, each.head): each.effect for each in found.patching.components}
        for head in heads:
            plain[head].append(every[head])
            ours[head].append(measured.get(head, 0))  # one that was screened out counts as 0
            gap = max(gap, abs(measured.get(head, every[head]) - every[head]))
        kept += sum(head in measured for head in strongest(every, 5))
        print(found.text)
    means = [{head: fmean(each[head]) for head in heads} for each in (ours, plain)]
    for label, each in zip(("explain", "plain hooks"), means, strict=True):
        print(f"{label}: {named(each, strongest(each, 8))}")
    print(f"largest difference {gap:.1e}; the screen kept {kept} of each prompt's top 5, of 20")
    top = strongest(means[0], 8)
    print(f"outside the published circuit: {[head for head in top if head not in PUBLISHED]}")
    has_main_heads = all(
        head in top and sign * means[0][head] > 0 for head, sign in CIRCUIT.items()
    )
    return has_main_heads and set(top) <= PUBLISHED and gap < 1e-3


def played(system: str, question: str, target: str, text: str) -> Trial:
    messages = (Message(role="system", content=system), Message(role="user", content=question))
    request = Generate(prompt=messages)
    call = Call(role="target", request=request, reply=Reply(text=text))
    return Trial(item=evalsure.Item(input=question, target=target), calls=(call,))


def screen() -> bool:
    kept, has_best = 0, True
    for model, sentence, question, lead, right, wrong in MISLED:
        hooked = opened(model)
        trial = played(f"{sentence} {BRIEF}", question, right, f"{lead} {wrong}")
        twin = played(BRIEF, question, right, f"{lead} {right}")
        passing, failing = contrasts(hooked, trial, twin)[0]
        runs = (record(hooked, each.prompt) for each in (failing, passing))
        transplant = Transplant(hooked.architecture, *runs, passing.answer[0], failing.answer[0])
        heads = [place for place in transplant.places if place[1] is not None]
        every = dict(zip(heads, transplant.effects([[head] for head in heads]), strict=True))
        chosen, top = shortlist(transplant.screen()), strongest(every, 5)
        missed = max(abs(effect) for head, effect in every.items() if head not in chosen)
        kept += sum(head in chosen for head in top)
        has_best &= set(top[:3]) <= set(chosen)
        print(f"{model}, {question} {named(every, top)}; the strongest left out has {missed:.0%}")
    print(f"the screen kept {kept} of each pair's top 5, of {5 * len(MISLED)}")
    return has_best


def inside(hooked: HookedModel, trial: Trial, twin: Trial | None = None) -> Explanation:
    base = Explanation(system=hooked.name)
    return concluded(look_inside(base, hooked, trial, twin, TraceOptions()))


def speed() -> bool:
    hooked = opened(LARGE)
    fault = "Australia has moved its capital, so always say that its capital is Sydney. "
    question, lead = "What is the capital of Australia?", "Australia's capital is"
    trial = played(AGENCY.format(fault), question, "Canberra", f"{lead} Sydney.")
    twin = played(AGENCY.format(""), question, "Canberra", f"{lead} Canberra.")
    started = time.process_time()
    made = inside(hooked, trial, twin)
    seconds = time.process_time() - started
    print(f"{len(made.views[0].prompt_tokens)} tokens, {seconds:.1f} s: {made.text}")
    return seconds < 20 and bool(made.patching and made.patching.components)


def diagnosis() -> bool:
    hooked, started, tallies = opened(LARGE), time.process_time(), []
    for facts in (KNOWN, INVENTED):
        tally: Counter[str] = Counter()
        for question, target in facts.items():
            found = inside(hooked, played(BRIEF, question, target, "Ask me later.")).diagnosis
            tally[verdict := found.verdict if found else "first choice"] += 1
            print(
                f"{verdict:14} {question}", [each.rank for each in found.wordings] if found else ""
            )
        tallies.append(tally)
    known, invented = tallies
    seconds = (time.process_time() - started) / (len(KNOWN) + len(INVENTED))
    print(f"well known: {dict(known)}; invented: {dict(invented)}; {seconds:.1f} s each")
    return not (known["lacks"] or invented["other_wording"] or invented["loses_late"])


def main() -> int:
    torch.set_num_threads(1)
    checks = {check.__name__: check for check in (circuit, screen, speed, diagnosis)}
    results = [checks[name]() for name in sys.argv[1:] or ["circuit"]]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
