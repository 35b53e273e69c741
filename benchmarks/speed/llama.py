"""Times llama.cpp's server on loopback, with a slot for each reply and shared prompts."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from processes import wait
from rows import NEW_TOKENS, STOP

HOST = "127.0.0.1"
# The fastest of those tried, on a build without AVX. Another build may prefer others.
FLAGS = "--no-kv-unified --flash-attn off --cache-type-k f32 --cache-type-v f32"
_MOST_SLOTS = 64
_SLOT_TOKENS = 1024
_LOAD_SECONDS = 120


def run_llama(server, gguf, prompts, row, threads, flags):
    """Its figures, and its replies to each prompt."""
    slots = min(len(prompts) * row.samples, max(_MOST_SLOTS, row.samples))
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        command = (
            *(server, "--model", gguf, "--threads", threads, "--n-gpu-layers", 0, *flags.split()),
            *("--parallel", slots, "--ctx-size", slots * _SLOT_TOKENS, "--slot-save-path", folder),
            # With a cache in RAM, the server would empty idle slots and lose their prefix.
            *("--cache-ram", 0, "--threads-http", slots + 2),
            *("--host", HOST, "--port", port, "--offline", "--no-webui"),
        )
        log, start = Path(folder, "log"), time.perf_counter()
        with log.open("wb") as file:
            process = subprocess.Popen([str(word) for word in command], stdout=file, stderr=file)
        try:
            instructions = _await_start(process, port, log)
            loaded = time.perf_counter()
            tokens, replies = _generate(port, prompts, row, slots)
            seconds = time.perf_counter() - loaded
        finally:
            process.kill()
    figures = {"seconds": seconds, "load_seconds": loaded - start, "tokens_computed": tokens}
    return figures | {"peak_mb": wait(process)[1], "built_with": instructions}, replies


def _await_start(process, port, log):
    """The build's CPU features. One without the processor's vector instructions is far slower."""
    deadline = time.perf_counter() + _LOAD_SECONDS
    while not _is_ready(port):
        if process.poll() is not None or time.perf_counter() > deadline:
            sys.exit(f"llama-server did not start:\n{log.read_text('utf-8', 'replace')[-4000:]}")
        time.sleep(0.1)
    line = re.search(r"system_info: .*?\|(.*)", log.read_text("utf-8", "replace"))
    return re.findall(r"(\w+) = 1\b", line[1]) if line else []


def _generate(port, prompts, row, slots):
    complete = partial(_complete, port, temperature=row.temperature)
    primed = []
    if len(prompts) > 1:
        # Slots share nothing unasked, so the examples are computed once and copied to each.
        shared = os.path.commonprefix(prompts).rstrip()  # noqa: RUF071
        primed.append(complete(shared, id_slot=0, n_predict=1))
        for slot in range(slots):
            action = "restore" if slot else "save"
            _post(port, f"/slots/{slot}?action={action}", {"filename": "examples"})
    answer = partial(complete, n_cmpl=row.samples, n_predict=NEW_TOKENS)
    with ThreadPoolExecutor(slots // row.samples) as pool:
        answers = list(pool.map(answer, prompts))
    # The replies of one request each report the prompt that they share.
    tokens = sum(
        max(each["timings"]["prompt_n"] for each in batch)
        + sum(each["tokens_predicted"] - 1 for each in batch)
        for batch in primed + answers
    )
    texts = [[each["content"] for each in batch] for batch in answers]
    return tokens, dict(zip(prompts, texts, strict=True))


def _complete(port, prompt, **options):
    body = {"prompt": prompt, "stop": STOP, "cache_prompt": True, "samplers": ["temperature"]}
    found = _post(port, "/completion", body | options)
    return found if isinstance(found, list) else [found]


def _post(port, path, body):
    status, text = _request(port, "POST", path, json.dumps(body))
    if status != 200:
        sys.exit(f"llama-server answered {status}: {text[:400]}")
    return json.loads(text)


def _is_ready(port):
    try:
        return _request(port, "GET", "/health")[0] == 200
    except ConnectionError:
        return False


def _request(port, method, path, body=None):
    connection = HTTPConnection(HOST, port, timeout=1800)
    try:
        connection.request(method, path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()
