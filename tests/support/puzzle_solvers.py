"""Solvers that see only a puzzle's text. Each gives every answer that the text allows."""

import ast
import re
from datetime import datetime, timedelta


def _sentences(text):
    return re.split(r"(?<=\.) ", text)


def arithmetic(text):
    values = {name: int(value) for name, value in re.findall(r"(\w+) = (\d+)", text)}

    def value(node):
        if isinstance(node, ast.Name):
            return values[node.id]
        left, right = value(node.left), value(node.right)
        return {ast.Add: left + right, ast.Sub: left - right, ast.Mult: left * right}[type(node.op)]

    return {value(ast.parse(re.search(r"What is (.*)\?", text)[1], mode="eval").body)}


def word_problems(text):
    *story, question = _sentences(text)
    owned = {}
    for sentence in story:
        match sentence.rstrip(".").split():
            case [who, "has", count, _]:
                assert who not in owned
                owned[who] = int(count)
            case [who, "buys", count, "more", _]:
                owned[who] += int(count)
            case [who, "loses", count, _]:
                owned[who] -= int(count)
            case [who, "gives", count, _, "to", whom]:
                owned[who] -= int(count)
                owned[whom] += int(count)
            case [who, "triples", *_]:
                owned[who] *= 3
            case _:
                raise AssertionError(sentence)
        assert min(owned.values()) >= 0
    return {owned[question.split()[4]]}


def _reachable(start, edges):
    found = set()
    while new := {to for at, to in edges if at in found | {start}} - found:
        found |= new
    return found


def ordering(text):
    edges = re.findall(r"(\w+) is taller than (\w+)", text)
    edges += [pair[::-1] for pair in re.findall(r"(\w+) is shorter than (\w+)", text)]
    ordinal, end = re.search(r"Who is the (?:(\w+) )?(\w+)\?", text).groups()
    if end == "shortest":
        edges = [pair[::-1] for pair in edges]
    place = [None, "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth"].index(
        ordinal
    )
    people = {person for pair in edges for person in pair}
    upward = [pair[::-1] for pair in edges]
    return {
        person
        for person in people
        if len(_reachable(person, upward)) <= place < len(people) - len(_reachable(person, edges))
    }


def tracking(text):
    # Follows the last ball backwards, where the generator moves them all forwards.
    holder = re.search(r"ball that (\w+) has now", text)[1]
    for one, other in reversed(re.findall(r"(\w+) and (\w+) swap", text)):
        holder = {one: other, other: one}.get(holder, holder)
    return set(re.findall(rf"{holder} has the (\w+) ball", text))


def logic(text):
    kinds = re.findall(r"(\w+) is a (\w+)\.", text)
    known = _reachable(re.search(r"What colour is (\w+)", text)[1], kinds)
    return {colour for kind, colour in re.findall(r"Every (\w+) is (\w+)\.", text) if kind in known}


def strings(text):
    first, *steps, _, _ = _sentences(text)
    word = first.split('"')[1]
    for step in steps:
        if step.endswith("reverses it."):
            word = word[::-1]
        elif step.endswith("first letter to the end."):
            word = word[1:] + word[0]
        else:
            one, other = (word[int(number) - 1] for number in re.findall(r"\d+", step))
            word = word.translate(str.maketrans(one + other, other + one))
    return {word}


def dates(text):
    def day(verb):
        town, spelt = re.search(rf"(\w+) fair {verb} on (.*?)\.", text).groups()
        return town, datetime.strptime(spelt, "%d %B %Y")

    opens = dict([day("opens")])
    for town, days, when, other in re.findall(r"(\w+) fair opens (\d+) days (\w+) the (\w+)", text):
        assert town not in opens
        opens[town] = opens[other] + {"after": 1, "before": -1}[when] * timedelta(int(days))
    town, closes = day("closes")
    return {(closes - opens[town]).days}
