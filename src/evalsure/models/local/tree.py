"""The prefix tree: one node for each distinct prefix, and a slot for its keys and values."""

from collections import OrderedDict
from collections.abc import Iterable

from evalsure.models.local.jobs import Tokens, shared_length

# Nodes that nobody holds are kept up to this many, plus as many as were ever held at once.
# Filling a large budget with them would take memory and gain little.
_SPARE = 4096


class Node:
    __slots__ = ("children", "computed", "holders", "parent", "slot", "token")

    def __init__(self, parent: "Node | None", token: int, slot: int) -> None:
        self.parent = parent
        self.token = token
        self.slot = slot
        self.children: dict[int, Node] = {}
        self.holders = 0
        self.computed = False  # whether the slot has been filled


class Tree:
    """Whoever holds a node holds its ancestors too. The others go, least recently used first."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.root = Node(None, -1, -1)
        self.held = 0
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
        if self._slots_used < min(self.capacity, 2 * self._most_held + _SPARE):
            self._slots_used += 1
            return self._slots_used - 1
        node, _ = self._idle.popitem(last=False)
        assert node.parent is not None
        del node.parent.children[node.token]
        return node.slot
