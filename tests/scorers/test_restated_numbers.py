import pytest

from evalsure.core.item import Item
from evalsure.scorers.numbers import grade_number


@pytest.mark.parametrize(
    ("question", "reply", "answer"),
    [
        ("Metres in 2.5 km?", "So, there are 2500 metres in 2.5 kilometres.", "2500"),
        ("What do 16 glasses cost?", "She pays $64. That covers all 16 glasses.", "64"),
        ("How much, in millions?", "It earned $3 million.", "3"),
        ("$80 at 25% off?", "So, the coat costs $60 at 25% off.", "60"),
        ("How long for the trip?", "He covers 90 miles in 3 hours.", "3"),
        ("She has 5 and 12. How many?", "Taking 7 away results in 5 apples.", "5"),
        ("90 miles, 3 stops. How long?", "He covers 90 miles in 3 hours.", "3"),
    ],
)
def test_a_number_restated_from_the_question_is_not_the_answer(question, reply, answer):
    assert grade_number(Item(input=question, target=answer), reply).value == 1
