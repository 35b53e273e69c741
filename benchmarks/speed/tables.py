"""The results in Markdown."""

from processes import table


def render(results):
    rows = results["rows"]
    speed = ["Work", "dtype", "evalsure", "Peer", "Peer's time", "Ratio", "Target, floor"]
    cost = ["Work", "dtype", "Tool", "Tokens computed", "Peak memory", "Loading", "Share of peak"]
    return "\n\n".join(
        [
            _setting(results),
            table([*speed, "Agreement"], [line for row in rows for line in _speed(row)]),
            table(cost, [line for row in rows for line in _cost(row)]),
        ]
    )


def _setting(results):
    rates = "; ".join(
        f"{dtype} {rate['unpacked']:.0f} unpacked"
        + (f", {rate['packed']:.0f} packed" if rate["packed"] else "")
        for dtype, rate in results["gflops"].items()
    )
    version = results["rows"][0]["peers"]["lm-eval"]["version"]
    llama = [row["peers"]["llama.cpp"] for row in results["rows"] if "llama.cpp" in row["peers"]]
    build = f"\nllama.cpp's CPU features: {', '.join(llama[0]['built_with'])}." if llama else ""
    return (
        f"{results['model']}, lm-eval {version}, {results['processor']}, "
        f"threads: {results['threads']}.\nMatrix throughput in GFLOP/s: {rates}.{build}"
    )


def _work(row):
    samples = f" × {row['samples']}" if row["samples"] > 1 else ""
    return f"{row['title']}, {row['items']}{samples}"


def _speed(row):
    for name, peer in row["peers"].items():
        goal = ""
        if name == "lm-eval":
            name += f", batch {peer['batch_size']}"
            floor = f", {row['floor']}×" if row["floor"] else ""
            goal = f"{row['target']}×{floor}: {row['verdict']}"
        times = f"{row['evalsure']['seconds']:.1f} s", name, f"{peer['seconds']:.1f} s"
        yield _work(row), row["dtype"], *times, f"{peer['ratio']:.2f}×", goal, _agreement(row, peer)


def _agreement(row, peer):
    if "largest_gap" in peer:
        return f"largest gap {peer['largest_gap']:.1e}"
    if "equal_texts" in peer:
        return f"{peer['equal_texts']} of {row['items']} texts equal"
    return "mean length {:.1f} and {:.1f} tokens".format(*peer["mean_tokens"])


def _cost(row):
    for name, tool in {"evalsure": row["evalsure"], **row["peers"]}.items():
        use = f"{tool['tokens_computed']:,}", f"{tool['peak_mb']:,.0f} MB"
        share = f"{tool['share']:.0%}" if "share" in tool else ""
        yield _work(row), row["dtype"], name, *use, f"{tool['load_seconds']:.1f} s", share
