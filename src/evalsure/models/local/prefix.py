"""The prefix engine: computes each distinct prefix once, and decodes all live replies together."""

from collections import OrderedDict, deque
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from time import perf_counter

import numpy as np
from pydantic import JsonValue

from evalsure.models.local.attention import Slots
from evalsure.models.local.jobs import (
    Counts,
    Finished,
    GenerateJob,
    Job,
    Tokens,
    out_of_memory,
    shared_length,
)
from evalsure.models.local.network import cache_bytes, is_out_of_memory, most_reads
from evalsure.models.local.predictions import Prediction, predict
from evalsure.models.local.progress import (
    Branch,
    Generating,
    Place,
    Progress,
    progress_of,
)
from evalsure.models.local.tree_network import Row, TreeNetwork

# Tokens in one forward pass. A CPU gains nothing from more, and Ctrl-C waits for a pass.
_CPU_BUDGET, _GPU_BUDGET = 512, 8192
_MOST_SLOTS = 2**20

# Nodes that nobody holds are kept up to this many, plus as many as were ever held at once.
# Filling a large budget with them would take memory and gain little.
_SPARE = 4096
_AMPLE_BYTES = 2**29  # of keys and values, however small the model


class Node:
    __slots__ = ("children", "computed", "holders", "parent", "slot", "token")

    def __init__(self, parent: "Node | None", token: int, slot: int) -> None:
        self.parent = parent
        self.token = token
        self.slot = slot
        self.children: dict[int, Node] = {}
        self.holders = 0
        self.computed = False  # whether the slot has been filled


@dataclass(eq=False)
class _Active:
    """A job with its nodes in the tree."""

    progress: Progress
    held: list[Node] = field(default_factory=list)  # parents first
    ahead: deque[tuple[Node, Slots]] = field(default_factory=deque)  # with their paths


class PrefixEngine:
    """Admits jobs in rounds, each sorted by prompt, and serves the oldest first: none starves.

    A job is admitted once there are slots for all that it may need, so none waits for memory later.
    """

    def __init__(
        self, network: TreeNetwork, budget: int | None = None, slots: int | None = None
    ) -> None:
        self._network = network
        device = network.network.device
        room = max(1, min(_MOST_SLOTS, cache_bytes(device) // network.slot_bytes))
        # A token's activations in one layer take about as much as its keys and values in all.
        usual = _CPU_BUDGET if device.type == "cpu" else min(_GPU_BUDGET, 1 + room // 4)
        self._budget, self._slots = budget or usual, slots or room
        self._limits = self._budget, self._slots
        # Once a step reads as much of keys and values as of weights, more rows gain a CPU little.
        weights = sum(each.nbytes for each in network.network.module.parameters())
        ample = max(weights, _AMPLE_BYTES) // network.slot_bytes
        self._ample = ample if device.type == "cpu" else _MOST_SLOTS
        self._is_sparing = False  # a conversation gains from all that is kept of its last turn
        self._most_reads = most_reads(network.network)
        self._arrived: dict[Job, Progress] = {}
        self._round: dict[Job, Progress] = {}
        self._active: dict[Job, _Active] = {}
        self._readers: dict[Node, dict[Job, list[Place]]] = {}
        self._counts = Counts()
        self._restart(self._slots)

    def add(self, job: Job) -> None:
        self._arrived[job] = progress_of(job)
        if isinstance(job, GenerateJob):
            self._is_sparing = job.is_last

    def cancel(self, job: Job) -> None:
        self._arrived.pop(job, None)
        self._round.pop(job, None)
        if active := self._active.pop(job, None):
            for node, _ in active.ahead:
                if (readers := self._readers.get(node)) is not None:
                    readers.pop(job, None)
                    if not readers:
                        del self._readers[node]
            self._tree.release(active.held)

    def refresh(self) -> None:
        """Forget all that was computed from the weights, as after adding or removing a hook."""
        self._restart(self._slots)
        self._network.copy_weights()

    def step(self) -> Finished:
        if self._network.is_stale():
            self.refresh()
        self._admit()
        rows = self._next_rows()
        if not rows:
            return []
        try:
            predictions = self._predict(rows)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        else:
            return self._deliver(rows, predictions)
        # Out here, the traceback no longer holds the failed pass's tensors.
        return self._shrink()

    def observed(self) -> dict[str, JsonValue]:
        layouts = self._network.layouts
        return {
            "engine": "prefix",
            "packed_weights": {layouts.few_rows, layouts.many_rows} != {"stored"},
            "weight_layouts": asdict(layouts),
            "token_budget": self._budget,
            "cache_tokens": self._slots,
            **asdict(self._counts),
        }

    def _restart(self, slots: int) -> None:
        """Empty the tree. Jobs go back to the head of the queue, with their replies so far."""
        self._round = {job: active.progress for job, active in self._active.items()} | self._round
        self._active, self._readers = {}, {}
        self._tree = Tree(slots)
        self._network.clear(slots)

    def _shrink(self) -> Finished:
        finished: Finished = []
        if self._budget > 1:
            self._budget, self._slots = self._budget // 2, max(1, self._slots // 2)
        elif len(self._active) > 1 or self._slots > 1:
            self._slots = 1
        else:
            ((job, active),) = self._active.items()
            self.cancel(job)
            finished.append((job, out_of_memory(len(active.progress.prompt))))
            self._budget, self._slots = self._limits  # it was the job's fault
        self._restart(self._slots)
        return finished

    def _admit(self) -> None:
        """Take enough jobs to fill a pass, and all those with the same prompt as the last."""
        due = {node for active in self._active.values() for node, _ in active.ahead}
        promised = sum(active.progress.growth for active in self._active.values())
        previous: Tokens = ()
        while self._round or self._arrived:
            if not self._round:
                self._round = dict(sorted(self._arrived.items(), key=lambda item: item[1].prompt))
                self._arrived = {}
            job, progress = next(iter(self._round.items()))
            if len(due) >= self._budget and progress.prompt != previous:
                return
            branches = progress.begin()
            cost = self._tree.cost(branch.tokens for branch in branches)
            need = cost + progress.growth
            room = min(self._slots, self._tree.capacity) - self._tree.held - promised
            is_ample = self._is_sparing and cost > 0 and self._tree.held + cost > self._ample
            if self._active and (need > room or is_ample):
                return
            if need > self._tree.capacity:  # alone, a job may exceed the budget
                self._restart(need)
            self._tree.keeps_turns = not self._is_sparing
            del self._round[job]
            active = self._active[job] = self._plant(progress, branches)
            due.update(node for node, _ in active.ahead)
            promised, previous = promised + progress.growth, progress.prompt

    def _plant(self, progress: Progress, branches: list[Branch]) -> _Active:
        active = _Active(progress)
        nodes: list[Node] = []  # of the last branch
        tokens: Tokens = ()
        for number, branch in sorted(enumerate(branches), key=lambda pair: pair[1].tokens):
            kept, tokens = shared_length(tokens, branch.tokens), branch.tokens
            del nodes[kept:]
            for token in tokens[kept:]:
                nodes.append(self._tree.hold(nodes[-1] if nodes else self._tree.root, token))
            path = np.array([node.slot for node in nodes])
            active.held += nodes[kept:]
            active.ahead += [
                (nodes[at], path[: at + 1])
                for at in range(kept, len(nodes))
                if not nodes[at].computed or at >= branch.first_read
            ]
            for at in range(branch.first_read, len(nodes)):
                self._read_by(nodes[at], progress.job).append((number, at))
        return active

    def _read_by(self, node: Node, job: Job) -> list[Place]:
        return self._readers.setdefault(node, {}).setdefault(job, [])

    def _next_rows(self) -> dict[Node, Row]:
        """Logits are not kept, so a computed node runs again if a later job has to read it."""
        rows: dict[Node, Row] = {}
        reads, now = 0, perf_counter()
        for active in self._active.values():
            active.progress.started = min(active.progress.started, now)
            for node, path in active.ahead:
                is_read = node in self._readers
                if node in rows or (node.computed and not is_read):
                    continue
                if len(rows) == self._budget or reads == self._most_reads:
                    return rows
                rows[node] = Row(node.token, path, is_read)
                reads += is_read
        return rows

    def _predict(self, rows: dict[Node, Row]) -> list[Prediction]:
        """One for each reader of each row."""
        read = (self._readers[node] for node, row in rows.items() if row.is_read)
        needs = [
            self._active[job].progress.need(at, places)
            for at, readers in enumerate(read)
            for job, places in readers.items()
        ]
        return predict(self._network.run(list(rows.values())), needs)

    def _deliver(self, rows: dict[Node, Row], predictions: list[Prediction]) -> Finished:
        read = [node for node, row in rows.items() if row.is_read]
        self._counts.tokens_computed += len(rows)
        self._counts.positions_read += len(read)
        for node in rows:
            node.computed = True
        finished: Finished = []
        growing = []
        readers = [(node, *each) for node in read for each in self._readers.pop(node).items()]
        for (node, job, places), prediction in zip(readers, predictions, strict=True):
            if job not in self._active:  # it failed at an earlier row
                continue
            progress = self._active[job].progress
            if (result := progress.take(places, prediction)) is not None:
                self.cancel(job)
                self._counts.add_request(job, result)
                finished.append((job, result))
            elif isinstance(progress, Generating):
                growing.append((job, node, progress.reply[-1]))
        for job, node, token in growing:
            child = self._tree.hold(node, token)
            self._active[job].held.append(child)
            self._active[job].ahead = deque([(child, np.append(rows[node].path, child.slot))])
            self._read_by(child, job).append((0, len(rows[node].path)))
        for active in self._active.values():
            while active.ahead[0][0].computed and active.ahead[0][0] not in self._readers:
                active.ahead.popleft()
        return finished


class Tree:
    """Whoever holds a node holds its ancestors too. The others go, least recently used first."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.root = Node(None, -1, -1)
        self.held = 0
        self.keeps_turns = True  # whether more than `_SPARE` nodes are kept for later prompts
        self._most_held = 0
        self._slots_used = 0
        # A child comes before its parent, so the first is always a leaf.
        self._idle: OrderedDict[Node, None] = OrderedDict()

    def cost(self, sequences: Iterable[Tokens]) -> int:
        """At most how many more nodes would be held with these sequences."""
        total = 0
        previous: Tokens = ()
        for tokens in sorted(sequences):
            node, free = self.root, 0
            for token in tokens:
                child = node.children.get(token)
                if child is None or not child.holders:
                    break
                node, free = child, free + 1
            total += len(tokens) - max(free, shared_length(previous, tokens))
            previous = tokens
        return total

    def hold(self, parent: Node, token: int) -> Node:
        """The child of a held node. The caller has made sure that there is room."""
        node = parent.children.get(token)
        if node is None:
            node = parent.children[token] = Node(parent, token, self._free_slot())
        if not node.holders:
            self._idle.pop(node, None)
            self.held += 1
            self._most_held = max(self._most_held, self.held)
        node.holders += 1
        return node

    def release(self, path: list[Node]) -> None:
        for node in reversed(path):
            node.holders -= 1
            if not node.holders:
                self.held -= 1
                self._idle[node] = None

    def _free_slot(self) -> int:
        if self._slots_used < min(self.capacity, (1 + self.keeps_turns) * self._most_held + _SPARE):
            self._slots_used += 1
            return self._slots_used - 1
        node, _ = self._idle.popitem(last=False)
        assert node.parent is not None
        del node.parent.children[node.token]
        return node.slot
