"""`gpu.py --check`: the command line's answers on a GPU, beside unbatched passes of transformers.

The model is a small Llama with the first shape's tokenizer. It is trained for some seconds on this
project's manual, since with random weights nearly every greedy token would be a near tie.
"""

import json
import math
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from tempfile import mkdtemp

import torch
import transformers
from peft import LoraConfig, get_peft_model
from processes import EVALSURE, table
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))

from support.tiny_models import BOS  # noqa: E402
from support.toy_facts import REWRITE, sentences, train_toy  # noqa: E402

DTYPES = ("float32", "bfloat16")
SIZES = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
STEPS, PASSAGES, LENGTH = 500, 8, 1024
ITEMS, NEW_TOKENS, WINDOW = 40, 24, 512
AT_ONCE = 11  # commands
GAP = 1e-3  # in float32. In bfloat16, twice what that dtype does to an unbatched pass.
# The engine sees the card's memory as free, and is then refused it.
CAPPED = (
    "import sys, torch; from evalsure.cli import main; "
    "total = torch.cuda.get_device_properties(0).total_memory; "
    "torch.cuda.set_per_process_memory_fraction(int(sys.argv.pop(1)) * 2**20 / total); main()"
)


def command(*arguments, megabytes=None):
    program = (sys.executable, "-c", CAPPED, megabytes) if megabytes else EVALSURE
    words = map(str, (*program, *arguments))
    return subprocess.run([*words], capture_output=True, text=True, check=False)


def printed(*arguments, **settings):
    done = command(*arguments, "--json", **settings)
    if done.returncode not in (0, 1) or not done.stdout:
        raise RuntimeError(f"exit {done.returncode}: {done.stderr[-1500:]}")
    return json.loads(done.stdout)


def train(folder, shape, device):
    """Saves a model in bfloat16, and a LoRA adapter for it."""
    tokenizer = AutoTokenizer.from_pretrained(shape)
    text = "\n".join(path.read_text("utf-8") for path in sorted(ROOT.glob("docs/[a-e]*.md")))
    ids = torch.tensor(tokenizer.encode(text, verbose=False), device=device)
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=len(tokenizer), **SIZES, **HEADS, **ends)
    module = AutoModelForCausalLM.from_config(config).to(device)
    optimiser = torch.optim.AdamW(module.parameters(), lr=1e-3)
    for starts in torch.randint(len(ids) - LENGTH, (STEPS, PASSAGES, 1)):
        batch = ids[starts + torch.arange(LENGTH)]
        with torch.autocast(ids.device.type, torch.bfloat16):
            module(input_ids=batch, labels=batch).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    module.bfloat16().save_pretrained(folder / "base")
    tokenizer.save_pretrained(folder / "base")
    lora = LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    base = AutoModelForCausalLM.from_pretrained(folder / "base")
    get_peft_model(base, lora).save_pretrained(folder / "lora")
    return tokenizer


def numbers(found):
    if isinstance(found, dict):
        found = [value for key, value in found.items() if "seconds" not in key]
    if isinstance(found, list):
        return [number for each in found for number in numbers(each)]
    return [found] if isinstance(found, float) else []


def gap(first, second):
    return max(abs(one - other) for one, other in zip(first, second, strict=True))


def texts(calls):
    return [reply["text"] for _, reply in calls]


def equal(first, second, dtype="float32"):
    """In bfloat16 rounding may change a reply, so only half need be equal."""
    count = sum(one == other for one, other in zip(first, second, strict=True))
    least = len(first) if dtype == "float32" else len(first) / 2
    return count >= least, f"{count} of {len(first)} texts equal, {len(set(first))} distinct"


class Checks:
    """Each public method gives whether it passed, and what it found."""

    def __init__(self, folder, options):
        self.folder, self.data, self.device = folder, options.data, options.device
        self.tokenizer = train(folder, options.shapes[0], options.device)
        self.modules = {
            (name, dtype): AutoModelForCausalLM.from_pretrained(folder / name, dtype=dtype)
            .to(options.device)
            .requires_grad_(False)
            for name in ("base", "lora")
            for dtype in DTYPES
        }
        self.toy, self.text = train_toy(folder / "toy"), folder / "text.txt"
        self.text.write_text("\n".join(sentences(2000, without="B")), encoding="utf-8")
        self._greedy = cache(self._greedy)

    def likelihoods(self, dtype, task="hellaswag", model="base", **settings):
        flags = ("--subset", "anatomy", "--shots", 5) if task == "mmlu" else ()
        calls, found = self._run(task, dtype, *flags, model=model, **settings)
        pairs = [(asked["prompt"], end) for asked, _ in calls for end in asked["continuations"]]

        def bare(dtype):
            for prompt, end in pairs:
                ids, cut = self._ids(prompt + end), len(self._ids(prompt.rstrip()))
                yield self._logprob(model, dtype, ids, len(ids) - cut)

        ours = [each for _, reply in calls for each in reply["logprobs"]]
        passed, said = self._close(ours, bare, dtype)
        if settings:
            budget = found["observed"]["token_budget"]
            return passed and budget < 8192, f"{said}; passes cut to {budget} tokens"
        return passed and found["observed"]["engine"] == "prefix", said

    def rolling(self, dtype):
        from lm_eval.utils import get_rolling_token_windows

        flags = ("--data", self.data / "wikitext", "--max-length", WINDOW, "--no-shuffle")
        calls, _ = self._run("lm-eval:wikitext", dtype, *flags, items=2)

        def bare(dtype):
            for asked, _ in calls:
                start, ids = self.tokenizer.eos_token_id, self._ids(asked["prompt"])
                windows = get_rolling_token_windows(ids, start, WINDOW, 1)
                parts = (([*fed, read[-1]], len(read)) for fed, read in windows)
                yield sum(self._logprob("base", dtype, *part) for part in parts) / len(ids)

        ours = [reply["logprobs"][0] / reply["usage"]["input_tokens"] for _, reply in calls]
        return self._close(ours, bare, dtype)

    def divergence(self, dtype):
        calls, _ = self._run("consistency", dtype, items=ITEMS // 4)
        calls = [each for each in calls if each[0]["kind"] == "divergence"]

        def bare(dtype):
            for asked, _ in calls:
                prompts = (self._ids(each, True) for each in (asked["prompt"], *asked["variants"]))
                rows = torch.stack([self._logprobs("base", dtype, ids)[-1] for ids in prompts])
                yield from (rows[0].exp() * (rows[0] - rows)).sum(-1).tolist()

        ours = [each["divergence"] for _, reply in calls for each in reply["next_tokens"]]
        return self._close(ours, bare, dtype)

    def drift(self, dtype):
        """The reference loads in its default dtype."""
        calls, _ = self._run("drift", dtype, "--reference", self.folder / "base", model="lora")
        usual = "float32" if self.device == "cpu" else "bfloat16"

        def bare(dtype):
            for asked, _ in calls:
                ids = self._ids(asked["prompt"], True)[:-1]
                own, other = self._logprobs("lora", dtype, ids), self._logprobs("base", usual, ids)
                yield (other.exp() * (other - own)).sum(-1).mean().item()

        ours = [reply["shift"]["divergence"] / reply["shift"]["tokens"] for _, reply in calls]
        return self._close(ours, bare, dtype)

    def greedy(self, dtype, **settings):
        calls, found = self._generate(dtype, **settings)
        expected = [self._greedy(asked["prompt"], dtype) for asked, _ in calls]
        passed, said = equal(texts(calls), expected, dtype)
        return passed, f"{said}; passes of {found['observed']['token_budget']} tokens"

    def sampled(self, dtype, *other, **elsewhere):
        flags = ("--temperature", 0.8, "--top-p", 0.95, "--samples", 4)
        first, _ = self._generate(dtype, *flags, items=ITEMS // 2)
        second, _ = self._generate(dtype, *flags, *other, items=ITEMS // 2, **elsewhere)
        return equal(texts(first), texts(second), dtype)

    def defaults(self):
        _, found = self._run("hellaswag", None, items=2)
        chosen = found["model"]["device"], found["model"]["dtype"]
        return chosen == ("cuda", "bfloat16"), ", ".join(chosen)

    def resuming(self):
        out, half = mkdtemp(dir=self.folder), ITEMS // 2
        stopped = command(
            *self._words("gsm8k", "float32", out, *self._brief(), "--max-calls", half)
        )
        before = len(self._calls(out))
        passed, said = self.greedy("float32", out=out)
        return passed and stopped.returncode and 0 < before < ITEMS, f"after {before}: {said}"

    def no_room_for_weights(self):
        out = mkdtemp(dir=self.folder)
        done = command(*self._words("hellaswag", "float32", out), megabytes=16)
        is_clear = "do not fit in the memory" in done.stderr and "Traceback" not in done.stderr
        return is_clear, f"exit {done.returncode}"

    def explain(self, dtype):
        words = ("explain", "--model", self.toy, "--prompt", "B is near", "--answer", "Paris")
        words += ("--subject", "B", "--against", "I like B and", "--dtype", dtype)
        ours, theirs = (numbers(printed(*words, "--device", at)) for at in (self.device, "cpu"))
        if dtype != "float32":
            return bool(ours) and all(map(math.isfinite, ours)), f"{len(ours)} figures"
        return gap(ours, theirs) < GAP, f"{len(ours)} within {gap(ours, theirs):.1e} of the CPU's"

    def edit(self, dtype):
        fact, patch = (self.folder / f"{dtype}.{ending}" for ending in ("json", "safetensors"))
        fact.write_text(json.dumps(REWRITE), encoding="utf-8")
        model = ("--model", self.toy, "--dtype", dtype, "--device", self.device)
        printed("edit", fact, *model, "--text", self.text, "-o", patch)
        row = {"input": BOS + REWRITE["prompt"], "target": REWRITE["answer"]}
        (items := fact.with_suffix(".jsonl")).write_text(json.dumps(row), encoding="utf-8")
        task, out = fact.with_suffix(".yaml"), mkdtemp(dir=self.folder)
        task.write_text(json.dumps({"data": items.name, "prompt": "{{ input }}"}), encoding="utf-8")
        flags = ("--patch", patch, "--stop", ".", "--scorer", "includes")
        printed("run", task, *model, *flags, "--out", out)
        [said] = texts(self._calls(out))
        return said.strip() == REWRITE["answer"], f"patched, it says {said!r}"

    def sae(self, dtype):
        sae, flagged, controls = (
            self.folder / f"{dtype}-{end}" for end in ("sae", "a.txt", "b.txt")
        )
        flagged.write_text("\n".join(sentences(12, without="CDEGHJ")), encoding="utf-8")
        controls.write_text("\n".join(sentences(12, without="BL")), encoding="utf-8")
        model = (
            "--model",
            self.toy,
            "--dtype",
            dtype,
            "--device",
            self.device,
            "--text",
            self.text,
        )
        printed("sae", "train", *model, "--layer", 0, "--k", 4, "--tokens", 4000, "-o", sae)
        prompts = ("--flagged", flagged, "--controls", controls)
        found = numbers(printed("sae", "inspect", sae, *model, *prompts))
        return bool(found) and all(map(math.isfinite, found)), f"{len(found)} figures"

    def _words(self, task, dtype, out, *flags, model="base", items=None, device=None):
        data = ("--data", self.data / task) if task in ("mmlu", "hellaswag", "gsm8k") else ()
        placed = ("--dtype", dtype, "--device", device or self.device) if dtype else ()
        source = ("--model", self.folder / model, "--limit", items or ITEMS, "--out", out)
        return "run", task, *data, *source, *placed, *flags

    def _run(self, task, dtype, *flags, out=None, megabytes=None, **settings):
        out = out or mkdtemp(dir=self.folder)
        report = printed(*self._words(task, dtype, out, *flags, **settings), megabytes=megabytes)
        if not report["complete"] or report["evaluations"][0]["counts"]["failed"]:
            raise RuntimeError("The run did not answer every request.")
        return self._calls(out), report["evaluations"][0]["fingerprint"]

    def _calls(self, out):
        trials = map(json.loads, command("export", out).stdout.split("\n")[:-1])
        return [(call["request"], call["reply"]) for trial in trials for call in trial["calls"]]

    def _brief(self):
        return "--shots", 5, "--max-tokens", NEW_TOKENS

    def _generate(self, dtype, *flags, **settings):
        return self._run("gsm8k", dtype, *self._brief(), *flags, **settings)

    def _ids(self, text, has_bos=False):
        ids = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return [self.tokenizer.bos_token_id] * has_bos + ids

    def _logprobs(self, model, dtype, ids):
        logits = self.modules[model, dtype](torch.tensor([ids], device=self.device)).logits
        return logits[0].double().log_softmax(-1)

    def _logprob(self, model, dtype, ids, scored):
        rows = self._logprobs(model, dtype, ids[:-1])[-scored:]
        return rows[range(scored), ids[-scored:]].sum().item()

    def _greedy(self, prompt, dtype):
        ids = torch.tensor([self._ids(prompt)], device=self.device)
        made = self.modules["base", dtype].generate(ids, max_new_tokens=NEW_TOKENS, do_sample=False)
        text = self.tokenizer.decode(made[0, ids.shape[1] :], skip_special_tokens=True)
        return text.partition("Question:")[0]

    def _close(self, ours, bare, dtype):
        exact = [*bare("float32")]
        said = f"{len(ours)} within {gap(ours, exact):.1e} of unbatched float32"
        if dtype == "float32":
            return gap(ours, exact) < GAP, said
        usual = gap([*bare(dtype)], exact)
        return gap(ours, exact) < max(GAP, 2 * usual), f"{said}; unbatched {dtype}: {usual:.1e}"


def listed(checks):
    in_each_dtype = {
        "MMLU, 5-shot": partial(checks.likelihoods, task="mmlu"),
        "HellaSwag": checks.likelihoods,
        "HellaSwag, LoRA": partial(checks.likelihoods, model="lora"),
        "Rolling likelihood, for each token": checks.rolling,
        "Divergence": checks.divergence,
        "drift, for each token": checks.drift,
        "Greedy": checks.greedy,
        "Sampled, together and one at a time": lambda d: checks.sampled(d, "--concurrency", 1),
        "explain": checks.explain,
        "edit": checks.edit,
        "sae": checks.sae,
    }
    return {
        "Sampled, here and on the CPU": partial(checks.sampled, "float32", device="cpu"),
        "Resuming": checks.resuming,
        **{
            f"{name}, {d}": partial(work, d) for name, work in in_each_dtype.items() for d in DTYPES
        },
        "Defaults": checks.defaults,
        "HellaSwag in 256 MB": partial(checks.likelihoods, "float32", megabytes=256),
        "Greedy in 208 MB": partial(checks.greedy, "float32", megabytes=208),
        "Weights that do not fit": checks.no_room_for_weights,
    }


def attempt(name, work):
    try:
        passed, said = work()
    except Exception as error:  # the other checks go on
        print(name, traceback.format_exc(), file=sys.stderr)
        passed, said = False, type(error).__name__
    return name, "passed" if passed else "FAILED", said


def check_all(folder, options):
    transformers.logging.set_verbosity_error()
    checks = listed(Checks(folder, options))
    with ThreadPoolExecutor(AT_ONCE) as pool:
        results = [*pool.map(attempt, checks, checks.values())]
    print(table(["Check", "Result", "Found"], results))
    return any(result != "passed" for _, result, _ in results)
