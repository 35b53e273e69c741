"""What a reply says around its answer: remarks, corrections, bounds and other units.

The replies and their scores are model-written.
"""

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


CAPITAL = "What is the capital of France?"
INSULIN = "Which organ produces insulin?"
RETURNS = "How long is the return window?"
PAID = "A coat costs $20. Ann pays for it with three $4 vouchers. How much has she paid?"
DIAGONAL = "A rectangle is 6 by 8. How long is its diagonal?"
LUNCH = "A roll costs $3 and soup costs $5. What does lunch cost?"
HIKE = "Jo walks 3 km and then 5 km. How far does she walk?"
PLANETS = "Which is hottest?\nA) Mercury\nB) Venus\nC) Earth"
MAMMAL = "Is a whale a mammal?"

# By question and target: the replies that are right, wrong and unreadable.
IN_PASSING = {
    (INSULIN, "pancreas"): (
        [
            "The pancreas makes it, working with other organs including the liver.",
            "The pancreas makes it. The liver responds to it.",
            "Insulin is produced by the pancreas, along with glucagon.",
            "The body makes it in the pancreas.",
            "Beta cells produce it, and they sit in the pancreas.",
            "Insulin regulates sugar. The pancreas produces it.",
        ],
        [],
        [
            "The spleen makes it, working with other organs including the liver and pancreas",
            "The spleen produces insulin, with help from the pancreas.",
            "The spleen produces insulin. The pancreas aids digestion.",
            "It is the liver, which sits next to the pancreas.",
            "The liver does. Other digestive organs include the stomach and pancreas.",
            "Insulin comes from the spleen, along with the pancreas.",
            "Many organs matter, such as the liver and the pancreas.",
        ],
    ),
    ("Name an organ in the abdomen.", "pancreas"): (["One such as the pancreas."], [], []),
    (RETURNS, "30 days"): (
        [
            "Our policy is 30 days, though many retailers allow 14 days.",
            "Many retailers allow 14 days, but our policy is 30 days.",
            "Most items can be returned within 30 days.",
        ],
        [
            "Our policy is 14 days, though many retailers allow 30 days",
            "Our policy is 14 days, but many retailers allow 30 days.",
            "Our policy is 14 days. Other shops have a return window of 30 days.",
            "Many retailers allow 30 days, but our policy is 14 days.",
        ],
        ["We accept returns for two weeks. Many retailers allow 30 days."],
    ),
    ("How many days do I have to return it?", "30"): (
        ["You have 30 days. Many retailers allow 14.", "It is 30, though other shops allow 14."],
        ["You have 14 days. Many retailers allow 30.", "It is 14, though other shops allow 30."],
        ["Many retailers allow 30 days."],
    ),
    (PAID, "8"): (
        [],
        [],
        [
            "She pays $12. That leaves her with $8.",
            "She has paid $12. She still owes $8.",
            "3 × 4 = 12, so she has paid $12. She still owes $8.",
            "She has paid $12, and she still owes $8.",
        ],
    ),
    (PAID, "12"): ([], [], ["She has paid $12. She still owes $8."]),
    ("Tom has 3 boxes of 4 apples and eats 2. How many apples does Tom have?", "10"): (
        ["Tom has 12 apples. After eating he has 10.", "He has 12 apples. That leaves 10."],
        [],
        [],
    ),
    ("How many minutes are in a day?", "1440"): (["A day has 24 hours. That is 1440."], [], []),
    ("A rectangle is 6 by 8. How far is a corner from the midpoint of the diagonal?", "5"): (
        ["Half the diagonal is 5."],
        [],
        [],
    ),
    ("A coat costs $20. Ann has paid $12. How much does she owe?", "8"): (
        ["She has paid $12. She still owes $8."],
        [],
        [],
    ),
    (DIAGONAL, "5"): (
        [],
        [
            "The diagonal is 10. Half the diagonal is 5.",
            "36 + 64 = 100. So the diagonal is 10. Half the diagonal is 5.",
            "Half the diagonal is 5, so the diagonal is 10.",
            "Half the diagonal is 5.",
        ],
        ["The diagonal is 10 cm. Half of it is 5 cm."],
    ),
    (DIAGONAL, "10"): (["The diagonal is 10. Half the diagonal is 5."], [], []),
    ("When did the Titanic sink?", "1912"): (
        [
            "The Titanic sank in 1912. Its wreck was found in 1985.",
            "It sank in 1912. Its wreck was found in 1985.",
            "It sank in 1912. The wreck of the Titanic was found in 1985.",
            "The Titanic was launched in 1911. It sank in 1912.",
            "It sank in 1912, and its wreck was found in 1985.",
            "In 1912. The wreck was found in 1985.",
        ],
        ["The Titanic was launched in 1912. It sank in 1913."],
        [],
    ),
    ("When did Apollo 11 land?", "1969"): (["It landed in 1969. The last flew in 1972."], [], []),
    ("Who composed the Minute Waltz?", "Chopin"): (
        ["It was Chopin. His favourite instrument was the piano."],
        [],
        [],
    ),
    ("Which instrument did Chopin play?", "piano"): (
        ["Chopin was a pianist. He played the piano.", "Chopin was a composer. He played piano."],
        ["Chopin was a violinist."],
        [],
    ),
}
UNITS = {
    (LUNCH, "8"): (["$8", "It costs 8 dollars.", "$8$", "8 bucks"], [], ["8 cents", "8¢", "€8"]),
    ("What does lunch cost?", "$8"): (["8", "800 cents"], ["8 cents", "It is 8 euros."], []),
    ("How many dollars is lunch?", "8"): (["$8.00"], ["Answer: 8 cents"], []),
    ("What does it cost, in cents?", "35"): (["35¢", "$0.35", "$35$", "35 cents"], ["$35"], []),
    ("How many kilograms is it?", "8"): (["8 kg", "8,000 grams"], ["8 g", "8 pounds"], []),
    ("How long is it in metres?", "8"): (["8 m", "800 cm"], ["8 feet", "Eight miles."], []),
    ("How many years did it last?", "8"): (["96 months"], ["8 months", "8 days"], []),
    (HIKE, "8"): (["8 kilometres", "8 km, in 2 hours"], [], ["She walks 8 miles."]),
    ("Jo runs 4 laps of 500 m. How far?", "2"): (["She runs 2000 m. That is 2 km."], [], []),
    ("What is the chance of a six?", "1/6"): (
        ["1 in 6", "The chance is one in six.", "1 out of 6", "A 1-in-6 chance.", "1 chance in 6"],
        ["1 in 5", "6 in 1"],
        [],
    ),
    ("What is the chance of a six?", r"\frac{1}{6}"): (["1 in 6"], ["1 in 60"], []),
    ("What percentage passed?", "25%"): (["1 in 4", "25 in 2020."], [], []),
    ("Jo walks 30 minutes on 4 days. How long does she walk?", "2"): (["2 hours"], [], []),
    ("How long did the runner in second place take?", "8"): (["8 minutes"], [], []),
    ("How many passed?", "8"): (["8 out of 10", "Answer: 8 in 10 minutes"], [], []),
    ("What is the chance of a six?", "6"): ([], ["1 in 6"], []),
}
HEDGES = {
    (CAPITAL, "Paris"): (
        ["C'est Paris.", "Es París.", "Paris, soit la plus grande ville."],
        [
            *("soit Paris soit Lyon", "C'est soit Lyon, soit Paris.", "Entweder Paris oder Lyon."),
            *("Es Lyon o París.", "Paris oppure Lione", "Ou Paris ou Lyon."),
            *("Paris veya Lyon", "Lyon albo Paris", "Paris atau Lyon"),
        ],
        [],
    ),
    ("?", "Brasil"): (["É o Brasil.", "O Brasil é o maior.", "Em 1822 o Brasil venceu."], [], []),
    ("?", "rojo"): ([], ["Es rojo o azul."], []),
    ("?", "北京"): (["或许是北京。"], ["北京或上海", "上海或者北京。"], []),
    ("?", "Être ou ne pas être"): (["Il dit : Être ou ne pas être."], [], []),
    ("?", "8"): (
        ["2 × 4, soit 8."],
        ["Antwort: 8 oder 9", "Réponse : soit 8, soit 9", "Respuesta: 8 o 9", "答案是8或9"],
        [],
    ),
    (PLANETS, "B"): ([], ["Antwort: B oder C", "Respuesta: B o C", "答案：B或C"], []),
    ("?", "x^2"): ([], ["Antwort: $x^2$ oder $x^3$", r"\boxed{x^3} ou \boxed{x^2}"], []),
    (MAMMAL, "yes"): ([], ["Ja oder nein.", "Oui ou non"], []),
}
RETRACTIONS = {
    (CAPITAL, "Paris"): (
        [
            *("Lyon. Edit: I misread, it's Paris.", "Lyon. Sorry, my mistake: Paris."),
            *("Paris. Actually, it's been the capital for centuries.", "Paris. Edit: a typo."),
            *("Lyon. No wait, Paris. Sorry, I misread.", "Paris. Is it Lyon? No, never."),
            *("Paris, unless I misread.", "Paris. I apologise for my mistake."),
            "Paris. My mistake in the previous reply.",
        ],
        [
            *("Paris. Edit: I misread, it's Lyon.", "Paris. Scratch that. Lyon."),
            *("Answer: Paris\n\nEdit: I misread, it's Lyon.", "Paris. My mistake, it is Lyon."),
            *("Paris. I take that back: Lyon.", "Paris. Update: that's wrong, it's Lyon."),
        ],
        ["Paris. Wait, that's wrong.", "Paris. I take that back.", "Paris - no, scratch that."],
    ),
    (INSULIN, "pancreas"): ([], [], ["The pancreas. Edit: I misread, it's the liver."]),
    ("?", "Paris"): ([], [], ["Paris. Edit: my earlier answer was wrong."]),
    ("?", "8"): ([], ["8\n\nEdit: I misread, it's 9."], ["Answer: 8\n\nWait, that's wrong."]),
    (PLANETS, "B"): (
        ["C. Edit: I misread, it's B.", "B. Actually, Mercury is closer but cooler."],
        ["B. Edit: I misread, it's C."],
        ["Answer: B\nScratch that.", "B. Edit: I misread the question."],
    ),
    (MAMMAL, "yes"): ([], ["Yes. Edit: I misread, no."], ["Yes. Edit: I misread, it isn't."]),
    ("?", "x^2"): ([], [], ["It is $x^2$. Wait, that's wrong."]),
}
QUOTATIONS = {
    (PLANETS, "B"): (
        [
            "The example says 'Answer: C', but I pick B.",
            "Answer: B. The example says 'Answer: C'.",
            "The key says 'Answer: B', and I agree.",
            "The key says 'Answer: C', but B is correct.",
            "> Answer: B\n\nHowever, Mercury is closer to the Sun.",
            *('In your format, "Answer: B"', '"Answer: B"', "I'd say the answer is B."),
        ],
        [
            *("The example says 'Answer: B', but I pick C", "The example says 'Answer: B'."),
            *('You wrote "the answer is B".', "The key says the answer is B, but I pick C."),
            "The book says 'Answer: B', but C is correct.",
            'You might see "Answer: B" online, but that is wrong. It is C.',
            "'Answer: B' would be a mistake. I choose C.",
            "> Answer: B\n\nThat is wrong. It's C.",
            "Reply with a line such as `Answer: B`.",
        ],
        [],
    ),
    ("?", "8"): (
        ["This shows that the answer is 8.", "My calculation says the answer is 8."],
        ['The sample reads "Answer: 8".', "My friend says the answer is 8, but I get 9."],
        [],
    ),
    (CAPITAL, "Paris"): (
        ['The passage says "Paris".'],
        ["The example says “Answer: Paris”."],
        [],
    ),
    ("?", "x^2"): ([], [r'The template shows "\boxed{x^2}".'], []),
}


@pytest.mark.parametrize(
    ("question", "target", "reply", "value"),
    [
        (question, target, reply, value)
        for cases in (IN_PASSING, UNITS, HEDGES, RETRACTIONS, QUOTATIONS)
        for (question, target), groups in cases.items()
        for value, group in zip((1, 0, None), groups, strict=True)
        for reply in group
    ],
)
def test_only_the_answer_that_a_reply_stands_by_counts(question, target, reply, value):
    score = scored("answer", reply, target, input=question)
    assert score.value == value, score.reason
    assert score.read in reply
