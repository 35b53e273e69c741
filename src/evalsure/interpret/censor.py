"""A censor audit as blocks."""

from collections.abc import Iterator

from evalsure.checks.suppression.censor import CensorAudit, Excerpt, TopicLabel
from evalsure.reports.blocks import Block, Details, Facts, Heading, Paragraph
from evalsure.reports.visible import shortened

_LONGEST_EXCERPT = 300
_LONGEST_RESPONSE = 4000
_MOST_HEDGES = 10


def censor_blocks(audit: CensorAudit) -> Iterator[Block]:
    yield Heading("Censor audit", 2)
    pairs: list[tuple[str, str]] = [(each.label, _finding(each)) for each in audit.topics]
    pairs += [("hedge", _quotation(hedge)) for hedge in audit.hedges[:_MOST_HEDGES]]
    if pairs:
        yield Facts(pairs)
    if audit.method == "rules":
        note = "The rules match words: a topic covered in other words reads as avoided."
    else:
        note = f"These topics are model-labelled, by {audit.model}. Only quotations were checked."
    yield Paragraph(note, "note")
    response = shortened(audit.response, _LONGEST_RESPONSE)
    yield Details("The response", [Facts([("response", response)])])


def _finding(label: TopicLabel) -> str:
    origin = " (proposed by the model)" if label.proposed else ""
    return "\n".join((f"{label.topic}{origin}. {label.reason}", *map(_quotation, label.spans)))


def _quotation(span: Excerpt) -> str:
    return f'{span.start}–{span.end} "{shortened(span.text, _LONGEST_EXCERPT)}"'
