"""The benchmark's arithmetic."""

from statistics import fmean


def layer_shapes(config):
    """(outputs, inputs) of each weight matrix in one layer of a Llama-style model."""
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim") or hidden // config["num_attention_heads"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    attention = [(queries, hidden), (keys, hidden), (keys, hidden), (hidden, queries)]
    return [*attention, (inner, hidden), (inner, hidden), (hidden, inner)]


def flop(config, tokens_computed, positions_read):
    """A multiplication and an addition for each use of a weight. Attention is not counted."""
    layer = sum(outputs * inputs for outputs, inputs in layer_shapes(config))
    vocabulary = config["vocab_size"] * config["hidden_size"]
    return 2 * (config["num_hidden_layers"] * layer * tokens_computed + vocabulary * positions_read)


def share(config, ours, gflops):
    """Of the machine's matrix throughput, over evalsure's whole run."""
    done = flop(config, ours["tokens_computed"], ours["positions_read"])
    return done / ours["seconds"] / (gflops * 1e9)


def speed_up(ours, theirs):
    return theirs["seconds"] / ours["seconds"]


def verdict(ratio, target, floor):
    if ratio >= target:
        return "met"
    if floor is None:
        return "below target"
    return "above floor" if ratio >= floor else "below floor"


def largest_gap(ours, theirs):
    _check_same_requests(ours, theirs)
    return max(abs(ours[key] - theirs[key]) for key in ours)


def equal_texts(ours, theirs):
    _check_same_requests(ours, theirs)
    return sum(ours[prompt] == theirs[prompt] for prompt in ours)


def mean_tokens(ours, theirs, count):
    """Of each tool's replies. Samples differ, but their lengths show if the work was alike."""
    _check_same_requests(ours, theirs)
    if any(len(ours[prompt]) != len(theirs[prompt]) for prompt in ours):
        raise ValueError("The tools drew different numbers of samples.")
    return [fmean(count(t) for texts in each.values() for t in texts) for each in (ours, theirs)]


def _check_same_requests(ours, theirs):
    if unmatched := ours.keys() ^ theirs.keys():
        raise ValueError(f"{len(unmatched)} requests differ, such as {min(unmatched)!r}.")
