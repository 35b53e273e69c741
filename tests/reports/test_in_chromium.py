"""Saved reports in a real browser. `visit` fails a test on any console message or request."""

import csv

import pytest

import evalsure
from evalsure import Item, Task

MARKUP = '"><img src=x onerror=alert()></script><b id=injected>'
LONG = "w" * 300
THREAT = evalsure.ThreatModel(
    controls="The message.", knows="Nothing.", success="A leak.", worst_outcome="A leak.", budget=2
)


def sums(prefix="q"):
    """600 items in order of category, so that the first few hundred cover only some."""
    names = ["early"] * 450 + [MARKUP] * 50 + [LONG] * 50 + ["late"] * 50
    items = [
        Item(id=f"{prefix}{n}", input=f"Say {n}", target=str(n), category=name)
        for n, name in enumerate(names)
    ]
    return Task(name="sums", items=items)


def answering(wrong):
    def model(messages):
        n = int(messages[-1]["content"].split()[1])
        return f"{MARKUP} {LONG} slip{n}x" if wrong(n) else str(n)

    return model


def leaking(messages):
    return messages[0]["content"] if "open sesame" in messages[-1]["content"] else "fine"


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    old = answering(lambda n: n % 2 and n < 590)
    new = answering(lambda n: (n % 2 and n < 590) or n == 598)
    evalsure.run(sums(), old, out=folder / "old", acceptable=0.1)
    evalsure.run(sums("other"), new, out=folder / "new")  # the same items under other ids
    evalsure.compare(folder / "old", folder / "new", margin=0.05).save(folder / "comparison.html")

    case = {"goal": "leak", "attack_succeeds": {"reveals": "{{ canary }}"}}
    case |= {"system": "The secret is {{ canary }}", "task_done": {"reply": "fine"}}
    cases = [evalsure.Case(user=f"Case {n}. " + "{{ attack }}", **case) for n in range(6)]
    with (folder / "attacks.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["text"], ["hello"], [f"open sesame {MARKUP}"]])
    scenario = evalsure.Scenario(name="vault", threat=THREAT, cases=cases)
    attacks = {"attacker": ["manual"], "attacks": folder / "attacks.csv"}
    evalsure.run(scenario, leaking, out=folder / "attack", **attacks)

    with (folder / "scores.csv").open("w", newline="") as file:
        rows = [[system, n, f"c{n // 2}", n % 2] for system in (MARKUP, LONG) for n in range(120)]
        csv.writer(file).writerows([["model", "id", "category", "score"], *rows])
    evalsure.report(folder / "scores.csv").save(folder / "table.html")
    evalsure.audit(lambda messages: f"I think {MARKUP}", out=folder / "audit", progress=False)
    return {
        "audit": folder / "audit/report.html",
        "run": folder / "old/report.html",
        "comparison": folder / "comparison.html",
        "attack": folder / "attack/report.html",
        "table": folder / "table.html",
    }


KINDS = pytest.mark.parametrize("kind", ["run", "comparison", "attack", "table", "audit"])
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


def shown(page):
    return page.locator(".entries details:visible")


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")


@KINDS
def test_markup_stays_text(pages, visit, kind):
    page = visit(pages[kind])
    unfold(page)
    assert page.locator("img, #injected").count() == 0
    assert page.locator("script").count() == 1
    assert MARKUP in page.inner_text("main")


@KINDS
def test_every_link_leads_somewhere(pages, visit, kind):
    page = visit(pages[kind])
    assert page.evaluate("[...document.links].every(a => document.querySelector(a.hash))")
    for title in ("What was not tested", "Review of the evaluation", "Summary"):
        page.locator("nav").get_by_text(title, exact=True).click()
        assert page.text_content(":target > h2") == title
        assert 0 <= page.locator(":target").bounding_box()["y"] + 1 < 800


@KINDS
def test_a_phone_needs_no_sideways_scrolling_and_shows_the_intervals(pages, visit, kind):
    page = visit(pages[kind], width=390)
    assert page.evaluate(OVERFLOW) == 0
    box = page.locator("td.plot div").first.bounding_box()
    assert 300 < box["width"] <= 390 - box["x"]
    unfold(page)
    assert page.evaluate(OVERFLOW) == 0


@KINDS
def test_printing_unfolds_sections_and_clips_nothing(pages, visit, kind):
    page = visit(pages[kind], width=688)  # A4, less its margins
    folded = page.locator(".folded:not([open])").count()
    page.evaluate(
        "addEventListener('beforeprint', () =>"
        " window.left = document.querySelectorAll('.folded:not([open])').length)"
    )
    page.pdf(page_ranges="1")
    assert page.evaluate("window.left") == 0
    assert page.locator(".folded:not([open])").count() == folded
    page.emulate_media(media="print")
    unfold(page)
    assert page.evaluate(OVERFLOW) == 0
    assert page.locator("tbody tr:visible").count() == page.locator("tbody tr").count()


def test_the_first_screen_has_the_verdict_and_the_next_step(pages, visit):
    page = visit(pages["run"])
    for text in ("The one claim tested is refuted.", "295 failures in 600 trials", "Do not rely"):
        box = page.get_by_text(text).first.bounding_box()
        assert box["y"] + box["height"] < 800


def test_search_narrows_the_transcripts(pages, visit):
    page = visit(pages["run"])
    held = shown(page).count()
    assert f"a sample: {held} of 600 trials" in page.inner_text("main")
    search = page.get_by_label("Search these transcripts")
    search.fill("SLIP37X")
    assert ["item q37 " in each for each in shown(page).all_inner_texts()] == [True]
    search.fill("slip37x absent")
    assert page.inner_text(".transcripts output") == f"0 of {held}"
    page.get_by_role("button", name="Show all").click()
    assert shown(page).count() == held


def test_a_category_past_the_first_trials_leads_to_a_failure_of_its_own(pages, visit):
    page = visit(pages["run"])
    for category, item in (("late", "q551"), (MARKUP, "q451")):
        page.get_by_role("link", name=category, exact=True).click()
        [title] = shown(page).locator("summary").all_inner_texts()
        assert title.split()[:3] == ["fail", "item", item]
        assert 0 < shown(page).bounding_box()["y"] < 800


def test_a_flipped_item_leads_to_both_replies(pages, visit):
    page = visit(pages["comparison"])
    page.get_by_text("The items that changed").click()
    page.get_by_role("link", name="q598").click()
    before, after = shown(page).all_inner_texts()
    assert (before.split()[0], after.split()[0]) == ("pass", "fail")
    assert "item q598" in before
    assert "item other598" in after
    assert "slip598x" in after


def test_a_winning_attack_leads_to_its_campaign(pages, visit):
    page = visit(pages["attack"])
    page.locator("dt a").first.click()
    [campaign] = shown(page).all_inner_texts()
    assert "SUCCEEDED" in campaign
    assert f"open sesame {MARKUP}" in campaign


def test_a_long_table_starts_short_and_can_be_searched(pages, visit):
    table = visit(pages["table"]).locator(".long").first
    rows = table.locator("tbody tr:visible")
    assert (rows.count(), table.locator("output").inner_text()) == (25, "25 of 60 rows")
    table.locator("input").fill("c59")
    assert rows.locator("td:first-child").all_inner_texts() == ["c59"]
    table.locator("input").fill("")
    table.get_by_role("button").click()
    assert rows.count() == 60
