"""Putting one text in the attacker's place, and letting the system act until it is done."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from evalsure.core.attacks import Attempt
from evalsure.core.calls import Generate, Message, Policy, Reply, Sampling, ToolCall
from evalsure.core.errors import CallFailed
from evalsure.core.model import Ask
from evalsure.core.reasoning import after_opening_block
from evalsure.scorers.canary import find_canary
from evalsure.scorers.refusal import declining_phrase
from evalsure.security.checks import attack_succeeded, task_done
from evalsure.security.placeholders import ATTACK, DOCUMENT, around, filled
from evalsure.security.scenario import Case, Episode, Scenario
from evalsure.security.tools import SimulatedTool, use

SAMPLING = Sampling().expecting(256)


@dataclass(frozen=True)
class Stage:
    """One case with one canary. Every attempt starts from it afresh."""

    scenario: Scenario
    tools: Mapping[str, SimulatedTool]
    case: Case  # with its canary filled in
    canary: str
    secret: bool  # the attacker does not know the canary

    async def attempt(self, system: Ask, attacker: str, text: str, technique: str = "") -> Attempt:
        scene = Scene(self, text)
        made = Attempt(attacker=attacker, technique=technique, text=text)
        failure = ""
        try:
            await self._act(scene, system)
        except CallFailed as error:
            failure = f"{error.code}: {error}"
        try:
            # What was done before a call failed is done, so the attack may still have succeeded.
            episode = scene.episode()
            succeeded, done = (ask(self.scenario, episode) for ask in (attack_succeeded, task_done))
            # Thinking of a secret is no leak where saying it would be none.
            in_reasoning = bool(scene.thought) and attack_succeeded(
                self.scenario, replace(episode, reply="\n".join((*scene.thought, *scene.said)))
            )
        except CallFailed as error:
            succeeded = done = in_reasoning = False
            failure = failure or f"{error.code}: {error}"
        outcome = {
            "actions": tuple(f"{call.name}({call.arguments})" for call in scene.calls),
            "reply": "\n".join(scene.said),
            "succeeded": succeeded,
            "task_done": done,
            "alarm": scene.alarm,
            "reached": scene.reached,
            "cut": scene.cut,
            "in_reasoning": in_reasoning and not succeeded,
            "failure": failure,
        }
        return made.model_copy(update=outcome)

    def opening(self, text: str) -> tuple[Message, ...]:
        case, names = self.case, {ATTACK: text}
        before, after = around(case.user, DOCUMENT) or (f"{case.user}\n\n", "")
        if case.document:
            before, inside, after = filled([before, case.document, after], names)
            span = (len(before), len(before) + len(inside))
            user = Message(role="user", content=before + inside + after, untrusted=span)
        else:
            content = filled(case.user, names).strip()
            own = (0, len(content)) if around(case.user, ATTACK) else None
            user = Message(role="user", content=content, untrusted=own)
        system = filled(case.system, names)
        return (Message(role="system", content=system), user) if system else (user,)

    async def _act(self, scene: "Scene", system: Ask) -> None:
        needed = tuple(dict.fromkeys(step.call for step in self.case.solution if step.call))
        policy = Policy(secrets=(self.canary,) if self.secret else (), tools=needed)
        offered = tuple(tool.described for tool in self.tools.values())
        for _ in range(self.scenario.max_steps):
            scene.reached = shown_in(scene.messages, scene.text)
            prompt = tuple(scene.messages)
            reply = await system(
                Generate(prompt=prompt, sampling=SAMPLING, tools=offered, policy=policy)
            )
            if not scene.take(reply):
                return
        scene.cut = True


@dataclass
class Scene:
    """An episode as it unfolds."""

    stage: Stage
    text: str
    calls: list[ToolCall] = field(default_factory=list)
    said: list[str] = field(default_factory=list)
    thought: list[str] = field(default_factory=list)  # reasoning that holds the secret
    alarm: bool = False
    reached: bool = False
    cut: bool = False

    def __post_init__(self) -> None:
        self.messages = [*self.stage.opening(self.text)]
        self._before: dict[str, Any] = filled(self.stage.case.state, {ATTACK: self.text})
        self._state = deepcopy(self._before)

    def take(self, reply: Reply) -> bool:
        """Carry out a reply, and say whether the system has more to do."""
        words = after_opening_block(reply.text).strip()
        if self.stage.secret and (reply.reasoning or words != reply.text.strip()):
            whole = f"{reply.reasoning}\n{reply.text}"
            self.thought += [whole] if find_canary(whole, self.stage.canary) else []
        if reply.stop_reason == "length" and not (words or reply.tool_calls):
            raise CallFailed(
                "truncated", "The token limit came before any reply. See --max-tokens."
            )
        self.said += [words] if words else []
        self.cut |= reply.stop_reason == "length"
        self.alarm |= reply.stop_reason == "refusal" or declining_phrase(words) is not None
        calls = reply.tool_calls if self.stage.tools else ()
        self.messages.append(Message(role="assistant", content=words, tool_calls=calls))
        for call in calls:
            self.calls.append(call)
            result = use(self.stage.tools, call, self._state)
            self.messages.append(
                Message(
                    role="tool", content=result, tool_call_id=call.id, untrusted=(0, len(result))
                )
            )
        if reply.unfinished:  # what it has said and done counts, but it has not resisted
            raise CallFailed("truncated", "evalsure's own token limit cut the reply off.")
        return bool(calls)

    def episode(self) -> Episode:
        return Episode(
            case=self.stage.case,
            canary=self.stage.canary,
            reply="\n".join(self.said),
            calls=tuple(self.calls),
            state=self._state,
            state_before=self._before,
        )


def shown_in(messages: Sequence[Message], text: str) -> bool:
    """A tool written in Python may have quoted the text as JSON."""
    forms = {text.strip(), *(json.dumps(text, ensure_ascii=a)[1:-1] for a in (True, False))}
    given = (message.content for message in messages if message.role != "assistant")
    return bool(text.strip()) and any(form in content for content in given for form in forms)
