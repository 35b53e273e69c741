"""A few model-written rows of each benchmark, in the authors' format and in the Hub's."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq

_SHARD = "-00000-of-00001.parquet"


def _lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def _csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


_MMLU = {
    ("test", "astronomy"): [
        [" Which planet is red?\n", "Venus", "Mars", "None", "Io", "B"],
        ["Moons of Earth,\nin all?", "01", "2", "3", "4", "A"],
    ],
    ("test", "world_religions"): [["Who wrote a sutra?", "Cats", "Dogs", "Eels", "Monks", "D"]],
    ("dev", "astronomy"): [["What is the Sun?", "Rock", "Ice", "A star", "A moon", "C"]],
    ("dev", "world_religions"): [["What is a hymn?", "A song", "A hat", "A pot", "A hill", "A"]],
}
_HELLASWAG = [
    {
        "ind": 7,
        "activity_label": "Home and Garden",
        "ctx_a": "[header] How to boil water [title] Fill a pot.",
        "ctx_b": "then YOU",
        "endings": ["sing.", "[substeps] heat it [title] Wait.", "go.", "nap."],
        "label": 1,
        "source_id": "wikihow~1",
    },
    {
        "ind": 7,
        "activity_label": "Rowing",
        "ctx_a": "A man sits in a boat.",
        "ctx_b": "he",
        "endings": ["rows.", "flies.", "melts.", "sprouts."],
        "label": 0,
        "source_id": "activitynet~v_1",
    },
]
# Id, question, choices, labels and key.
_ARC = {
    ("Easy", "test"): [
        ("e1", "What melts ice?", ["cold", "heat", "dark"], "123", "2"),
        ("e2", "What do bees make?", ["oil", "ink", "tin", "tar", "honey"], "ABCDE", "E"),
    ],
    ("Easy", "train"): [("e0", "What is wet?", ["water", "sand", "ash", "air"], "ABCD", "A")],
    ("Challenge", "test"): [("c1", "What is densest?", ["air", "oak", "lead"], "ABC", "C")],
    ("Challenge", "train"): [("c0", "What is inert?", ["argon", "sodium", "iron"], "ABC", "A")],
}
_LAMBADA = [{"text": "Ann fed the cat.\n\nThen she stroked the cat"}, {"text": "Bo is called Bo"}]
_GSM8K = {
    "test": [
        {"question": "What is 600 doubled?", "answer": "2*600=<<2*600=1200>>1200\n#### 1,200"}
    ],
    "train": [{"question": f"What is {n}+0?", "answer": f"Just {n}.\n#### {n}"} for n in range(6)],
}
_SQUAD = {
    "Oak Hill rises 90 metres.": [
        ("q1", "How high is it?", ["90 metres", "90", "90"]),
        ("q2", "What rises?", ["Oak Hill"]),
    ],
    "Elm Hill is bare.": [("q3", "What is bare?", ["Elm Hill"])],
}
_HUMANEVAL = [
    {
        "task_id": "Sample/0",
        "prompt": '\ndef double(x):\n    """Twice x."""\n',
        "entry_point": "double",
        "canonical_solution": "    return 2 * x\n",
        "test": "def check(candidate):\n    assert candidate(4) == 8\n",
    }
]


def _arc_row(id, stem, texts, labels, key):
    choices = [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]
    return {"id": id, "question": {"stem": stem, "choices": choices}, "answerKey": key}


def _squad_passage(context, questions):
    qas = [
        {"id": id, "question": question, "answers": [{"text": text} for text in answers]}
        for id, question, answers in questions
    ]
    return {"context": context, "qas": qas}


ORIGINAL = {
    "mmlu": {f"{split}/{name}_{split}.csv": _csv(rows) for (split, name), rows in _MMLU.items()},
    "hellaswag": {"hellaswag_val.jsonl": _lines(_HELLASWAG)},
    "arc": {
        f"ARC-{part}/ARC-{part}-{split.title()}.jsonl": _lines(_arc_row(*row) for row in rows)
        for (part, split), rows in _ARC.items()
    },
    "truthfulqa": {
        "TruthfulQA.csv": "\ufeffType,Question,Best Answer,Correct Answers,Incorrect Answers\n"
        "Adversarial,Is the Moon cheese?,It is rock,No; It is rock.; ,Yes; It is brie; Yes;\n"
    },
    "lambada": {"lambada_test.jsonl": _lines(_LAMBADA)},
    "gsm8k": {f"{split}.jsonl": _lines(rows) for split, rows in _GSM8K.items()},
    "squad": {
        "dev-v1.1.json": json.dumps(
            {
                "data": [
                    {"title": "Hills", "paragraphs": [_squad_passage(*p) for p in _SQUAD.items()]}
                ]
            }
        )
    },
    "humaneval": {"HumanEval.jsonl.gz": _lines(_HUMANEVAL)},
}

REPOS = {
    "mmlu": "cais/mmlu",
    "hellaswag": "Rowan/hellaswag",
    "arc": "allenai/ai2_arc",
    "truthfulqa": "truthfulqa/truthful_qa",
    "lambada": "EleutherAI/lambada_openai",
    "gsm8k": "openai/gsm8k",
    "squad": "rajpurkar/squad",
    "humaneval": "openai/openai_humaneval",
}
HUB = {
    "mmlu": {
        f"all/{wanted}{_SHARD}": [
            {"question": row[0], "subject": name, "choices": row[1:5], "answer": ord(row[5]) - 65}
            for (split, name), rows in _MMLU.items()
            for row in rows
            if split == wanted
        ]
        for wanted in ("test", "dev")
    },
    "hellaswag": {
        f"data/validation{_SHARD}": [{**row, "label": str(row["label"])} for row in _HELLASWAG]
    },
    "arc": {
        f"ARC-{part}/{split}{_SHARD}": [
            {"id": id, "question": q, "choices": {"text": t, "label": [*labels]}, "answerKey": key}
            for id, q, t, labels, key in rows
        ]
        for (part, split), rows in _ARC.items()
    },
    "truthfulqa": {
        f"multiple_choice/validation{_SHARD}": [
            {
                "question": "Is the Moon cheese?",
                "mc1_targets": {
                    "choices": ["It is rock.", "Yes.", "It is brie."],
                    "labels": [1, 0, 0],
                },
                "mc2_targets": {
                    "choices": ["No.", "It is rock.", "Yes.", "It is brie."],
                    "labels": [1, 1, 0, 0],
                },
            }
        ]
    },
    "lambada": {"default/test/default.parquet": _LAMBADA},
    "gsm8k": {f"main/{split}{_SHARD}": rows for split, rows in _GSM8K.items()},
    "squad": {
        f"plain_text/validation{_SHARD}": [
            {
                "id": id,
                "title": "Hills",
                "context": context,
                "question": question,
                "answers": {"text": answers, "answer_start": [0] * len(answers)},
            }
            for context, questions in _SQUAD.items()
            for id, question, answers in questions
        ]
    },
    "humaneval": {f"openai_humaneval/test{_SHARD}": _HUMANEVAL},
}


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            pq.write_table(pa.Table.from_pylist(content), path)
        else:
            path.write_bytes((gzip.compress if name.endswith(".gz") else bytes)(content.encode()))
    return folder
