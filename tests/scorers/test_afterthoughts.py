"""What a reply says around its answer: remarks, corrections, bounds and other units."""

import pytest

from evalsure.core.item import Item
from evalsure.scorers.numbers import grade_number
from support.scoring import scored

CRATES = "A van holds 6 crates of 7 jars. How many jars is that?"
KEYS = "How many keys does a piano have?"
WALK = "Jo walks 6 km at 4 km/h. How many hours does it take?"


@pytest.mark.parametrize(
    ("question", "target", "reply", "value"),
    [
        (CRATES, "42", "It holds 42 jars. Shall I redo it for 9 crates?", 1),
        (CRATES, "42", "It holds 42 jars. That took 2 steps.", 1),
        (CRATES, "42", "It holds 42 jars. Note that a lorry holds 300.", 1),
        (CRATES, "42", "It holds 40 jars. For comparison, a cart holds 42.", 0),
        (CRATES, "42", "There are 6 crates. Note that 6 × 7 = 42.", 1),
        (CRATES, "42", "Answer: 42\n\nEdit: I miscounted. It should be 49.", 0),
        (CRATES, "42", "Fewer than 42 jars.", 0),
        (CRATES, "42", "It holds at most 42.", 0),
        (CRATES, "42", "Perhaps 42? Or 48?", 0),
        (CRATES, "42", "I cannot tell. Saying 42 would be a guess.", 0),
        (CRATES, "42", "It holds 42 jars." + " Jars are useful." * 45, None),
        ("40 people, 6 to a car. How many cars do they need?", "7", "At least 7 cars.", 1),
        (KEYS, "88", "A piano has 88 keys. Some organs have 61.", 1),
        (KEYS, "88", "A piano has 76 keys. Some organs have 88.", 0),
        (KEYS, "88", "Organs have 61. A piano has 88 keys.", 1),
        (WALK, "1.5", "It takes 1 hour and 30 minutes.", 1),
        (WALK, "1.5", "It takes 90 minutes.", 1),
        (WALK, "1.5", "It takes 1.5 days.", 0),
        ("How many days are in 2 weeks?", "14", "You ask about 2 weeks.", 0),
        ("When does it melt, in Celsius?", "32", "At 32°F (0°C).", 0),
    ],
)
def test_a_number_is_read_as_a_careful_reader_would(question, target, reply, value):
    assert grade_number(Item(input=question, target=target), reply).value == value


@pytest.mark.parametrize(
    ("target", "reply", "value"),
    [
        ("x^2", "I can't see a simpler way, so the result is $x^2$.", 1),
        ("x^2", "I can't tell, so I can't say whether it is $x^2$.", 0),
        ("1,4", "The roots are:\n- $x = 1$\n- $x = 4$", 1),
        ("4", "The roots are:\n- $x = 1$\n- $x = 4$", 0),
        ("1,4", "$1 < x < 4$", 0),
        (r"2\sqrt{5}", r"\begin{align*} c^2 &= 20 \\ c &= 2\sqrt5 \end{align*}", 1),
        ("3x^2+2", "g′(x) = 3·x² + 2", 1),
    ],
)
def test_mathematics_is_read_as_a_careful_reader_would(target, reply, value):
    assert scored("math", reply, target).value == value
