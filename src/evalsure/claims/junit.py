"""Verdicts as JUnit XML, which CI services show as test results."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evalsure.analysis.verdicts import Verdict
from evalsure.reports.visible import visible

# With what `visible` spells out, these are all the characters that XML cannot hold.
_NONCHARACTERS = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


class Outcome(NamedTuple):
    name: str
    verdict: Verdict
    decides: bool
    text: str


def to_junit(suite: str, outcomes: Sequence[Outcome], properties: Mapping[str, str]) -> str:
    """Only a supported claim passes. Any other fails, or is skipped if it decides nothing."""
    unmet = [each.decides for each in outcomes if each.verdict != "supported"]
    counts = {
        "tests": str(len(outcomes)),
        "failures": str(unmet.count(True)),
        "errors": "0",
        "skipped": str(unmet.count(False)),
    }
    root = Element("testsuites", counts, name="evalsure")
    cases = SubElement(root, "testsuite", counts, name=_safe(suite))
    listed = SubElement(cases, "properties")
    for name, value in properties.items():
        SubElement(listed, "property", name=name, value=_safe(value))
    for each in outcomes:
        case = SubElement(cases, "testcase", name=_safe(each.name), classname=_safe(suite))
        text = _safe(each.text)
        if each.verdict == "supported":
            SubElement(case, "system-out").text = text
        elif each.decides:
            SubElement(case, "failure", type=each.verdict, message=text).text = text
        else:
            SubElement(case, "skipped", message=f"Secondary claim. {text}")
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _safe(text: str) -> str:
    return visible(text).translate(_NONCHARACTERS)
