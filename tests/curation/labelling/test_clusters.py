import evalsure
from support.labelling import benchmark, fill, json_lines, number_in, parity, write_items


def test_agree_finds_the_clusters_of_a_benchmarks_labels(tmp_path):
    folder = benchmark(tmp_path / "b")
    items = json_lines(folder / "items.jsonl")
    write_items(folder, [item | {"cluster": f"c{n // 3}"} for n, item in enumerate(items)])
    evalsure.draw_sample(folder, rater=["a", "b"], label=["yes", "no"], format="csv")
    first = fill(folder / "sheets/a.csv")
    second = fill(folder / "sheets/b.csv", lambda row: parity(row) if number_in(row) else "no")
    collected = evalsure.collect_labels(folder, first, second, labelled_by="model").agreement
    plain = evalsure.agree(folder / "labels.jsonl")
    assert plain.to_dict()["units"] == 4
    assert plain.estimates == collected.estimates
