"""The `code` scorer: from a reply to a program, and from its tests to a score."""

import ast
import keyword
import platform
import re
import textwrap
import warnings
from dataclasses import asdict
from itertools import islice

from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.model import Models
from evalsure.core.record import digest
from evalsure.core.task import Measure, Scorer
from evalsure.core.trial import Output, Score
from evalsure.scorers.replies import answer_text, clipped
from evalsure.scorers.sandbox import Sandbox, find_sandbox

# Raise this when a change could alter a verdict, so that stored scores are not reused.
_RULES_VERSION = 2

_FENCE = re.compile(r"( *)(?:`{3,}+|~{3,}+) *+([\w+-]*+)[^`]*")
_ENDS_IN_FENCE = re.compile(r"(.*[^`\s]) *```([\w+-]*+)\s*")
_PYTHON_TAG = re.compile(r"i?py(?:thon)?3?")
_TAGS = re.compile(r"^ *(?:\[python\]|<(?:code|answer|solution)>)|<code>$", re.I | re.M)
_KEYWORD = rf"(?:{'|'.join(keyword.kwlist)}|match|case)\b"
# A line with no assignment that opens with two bare words, or a capitalised one that no
# bracket or attribute follows.
_PROSE = re.compile(
    rf"""^(?![^\n`]*=)[-*`\d.]*+(?:(?<=[-*.])[ ]\**+)?(?!{_KEYWORD})
    (?: \w++[`*]*+[ ][`*]*+\w | (?![a-z_])\w++(?![(\[]|\.\w) )""",
    re.MULTILINE | re.VERBOSE,
)
_FIRST_LINE = re.compile(r"^[ \t]*+([^#\s].*)", re.MULTILINE)
_STATEMENT = re.compile(
    r"^(?:(?:async def|def|class) \w+ ?[(:\[]|import \w|from [\w.]+ import |@\w|\w+ = )",
    re.MULTILINE,
)
_STARTS_AS_CODE = re.compile(r"\n*+(?:(?: {2,}+|\t++)[^`~\s]|(?:def|class|import|from) )")
_FUNCTION = re.compile(r"^(?:async )?def (\w+)", re.MULTILINE)
_DEFINITION = re.compile(r"^(?:async def|def|class) (\w+)", re.MULTILINE)
_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)
_INERT = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def code_scorer(sandbox: Sandbox) -> Scorer:
    async def score(item: Item, output: Output, models: Models) -> Score:
        text = answer_text(output)
        if isinstance(text, Score):
            return text
        prefix = _setting(item, "prefix")
        name = _setting(item, "entry_point") or "".join(_FUNCTION.findall(prefix)[-1:])
        code = read_code(text, name)
        if not code.strip():
            return Score(value=0, reason="Found no Python code.", unparseable=True)
        programs = [it for part in _before_prose(code) for it in _programs(prefix, part, name)]
        failure = await sandbox.failure(programs, _tests(item))
        reason = f"{' '.join(failure.split())}." if failure else "Passed its tests."
        return Score(value=not failure, reason=reason, answer=clipped(code, 4000))

    key = digest("code", _RULES_VERSION, platform.python_version(), asdict(sandbox.limits))
    key += "" if sandbox.wrapper else "-unsandboxed"
    measure = Measure(name="pass@1")
    return Scorer(name="code", measure=measure, score=score, check=_check, cache_key=key)


def read_code(reply: str, name: str) -> str:
    """The code in a reply, without examples of its use. `name` is the function asked for."""
    reply = reply.replace("\r\n", "\n")
    first = _FIRST_LINE.search(reply)
    introduced = bool(first and _PROSE.match(first[1]))
    if _STARTS_AS_CODE.match(reply) and not introduced:
        return reply.partition("\n```")[0]
    fenced = _fenced_blocks(reply) or _tagged_blocks(reply)
    if not fenced:
        start = _STATEMENT.search(reply) if introduced else None
        return reply[start.start() :] if start else reply
    blocks = [code for tag, code in fenced if _PYTHON_TAG.fullmatch(tag)]
    blocks = blocks or [code for tag, code in fenced if not tag]
    if answers := [code for code in blocks if name in _DEFINITION.findall(code)]:
        uses = re.compile(rf"\b{re.escape(name)}\b").search
        helpers = [code for code in blocks if _only_prepares(code) and not uses(code)]
        return "\n".join((*helpers, answers[-1]))
    if any(_DEFINITION.search(code) for code in blocks):
        return "\n".join(filter(_only_prepares, blocks))
    return "".join(blocks[:1])


def _only_prepares(code: str) -> bool:
    imports = (line.startswith(("import ", "from ")) for line in code.split("\n") if line)
    return bool(_DEFINITION.search(code)) or all(imports)


def _fenced_blocks(reply: str) -> list[tuple[str, str]]:
    """Each block's language and code. The last block may be unclosed."""
    blocks: list[tuple[str, list[str]]] = []
    margin = None  # the open fence's indentation
    for line in reply.split("\n"):
        fence = _FENCE.fullmatch(line)
        # A fence may share its line with the prose before it, or with the last line of code.
        shared = _ENDS_IN_FENCE.fullmatch(line) if line.count("```") == 1 else None
        if margin is None:
            if opening := fence or shared:
                margin = fence[1] if fence else ""
                blocks.append((opening[2].lower(), []))
        elif shared and not shared[2] and "#" not in line:
            blocks[-1][1].append(shared[1].removeprefix(margin))
            margin = None
        elif fence and not fence[2] and len(fence[1]) < len(margin) + 4:
            margin = None
        else:
            blocks[-1][1].append(line.removeprefix(margin))
    return [(tag, "\n".join(lines)) for tag, lines in blocks]


def _tagged_blocks(reply: str) -> list[tuple[str, str]]:
    """As `_fenced_blocks`, for [PYTHON], <code> and the like."""
    closing = re.compile(r"\[/python\]|</(?:code|answer|solution)>", re.IGNORECASE)
    return [("", closing.split(part)[0]) for part in _TAGS.split(reply)[1:]]


def _before_prose(code: str) -> list[str]:
    """All of it, and then without what may be an explanation, unless that is inside a string."""
    cuts = (line.start() for line in _PROSE.finditer(code) if code[: line.start()].strip())
    return [code, *(code[:cut] for cut in islice(cuts, 4))]


def _programs(prefix: str, code: str, name: str) -> list[str]:
    """The ways to join code to its prefix, the most literal first. One that compiles is run."""
    if not prefix:
        return [code, code.lstrip()]
    if code.lstrip("\n").startswith(("  ", "\t")):
        return [prefix + code, f"{prefix.rstrip()}\n{code}"]
    head = prefix.rstrip()
    if name in _DEFINITION.findall(code.lstrip()):
        # The whole function replaces the prefix's, whose imports and helpers remain.
        head = "".join(_FUTURE.findall(code)) + head
        code = _FUTURE.sub("", code.lstrip())
        return [f"{head}\n{code}", f"{head}\n    pass\n{code}", code]
    # A body may have lost all its indentation, or that of its first line.
    return [prefix + code, f"{head}\n{textwrap.indent(code, '    ')}", f"{head}\n    {code}"]


def _setting(item: Item, key: str) -> str:
    value = item.metadata.get(key)
    if not isinstance(value, str | None):
        raise InputError(f'{item.place}: "{key}" is {value!r:.60}. Give it as text.')
    return value or ""


def _tests(item: Item) -> str:
    tests = _setting(item, "test") or "\n".join(item.targets)
    entry_point = _setting(item, "entry_point")
    return f"{tests}\ncheck({entry_point})" if entry_point else tests


def _check(item: Item) -> None:
    """Refuse tests that every program would pass, or that none could."""
    _setting(item, "prefix")
    entry_point = _setting(item, "entry_point")
    if entry_point and not all(part.isidentifier() for part in entry_point.split(".")):
        raise InputError(f'{item.place}: entry_point is "{entry_point}". Give a function\'s name.')
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(_tests(item)).body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise InputError(f"{item.place}: the tests are not Python ({error}). Fix them.") from None
    if entry_point and not any(getattr(it, "name", None) == "check" for it in statements):
        raise InputError(
            f"{item.place}: with an entry_point, the tests must define check(candidate). "
            "Define it, or remove entry_point."
        )
    run = [node for it in statements if not isinstance(it, _INERT) for node in ast.walk(it)]
    calls = {ast.unparse(node.func) for node in run if isinstance(node, ast.Call)}
    if runners := calls & {"unittest.main", "pytest.main"}:
        raise InputError(
            f"{item.place}: the tests call {min(runners)}, whose verdict is not read. "
            "Write them as assert statements."
        )
    if not calls and not any(isinstance(node, ast.Assert | ast.Raise) for node in run):
        raise InputError(
            f"{item.place}: there are no tests that run, so any code would pass. "
            'Put assert statements in "test" or in the target, and call any test functions.'
        )


def sandboxed_scorer(*, allow_unsandboxed: bool) -> Scorer:
    return code_scorer(find_sandbox(allow_unsandboxed=allow_unsandboxed))
