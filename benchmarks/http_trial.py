"""The CPU time of a trial through a system file's `http`, against one through `openai:`.

    python benchmarks/http_trial.py

One loopback server answers both at once, and its own time is not counted.
"""

import argparse
import json
import re
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from processes import EVALSURE, processor, run, table

CONNECTIONS = 10
SYSTEM = """name: app
http:
  url: {url}/chat
  body: {{message: "{{{{ input }}}}"}}
  reply: {{text: answer, usage: usage}}
"""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.send_json({})

    def do_POST(self):
        asked = self.rfile.read(int(self.headers["Content-Length"])).decode()
        answer = str(int(found[1]) + 7) if (found := re.search(r"(\d+) \+ 7", asked)) else "ok"
        usage = {"prompt_tokens": 6, "completion_tokens": 1}
        choices = [{"message": {"content": answer}, "finish_reason": "stop"}]
        said = {"answer": answer} if self.path == "/chat" else {"choices": choices}
        self.send_json(said | {"usage": usage})

    def send_json(self, value):
        data = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


def cpu_seconds(model, url, trials):
    with tempfile.TemporaryDirectory() as name:
        rows = ({"input": f"What is {n} + 7?", "target": str(n + 7)} for n in range(trials))
        Path(name, "sums.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
        Path(name, "app.yaml").write_text(SYSTEM.format(url=url), encoding="utf-8")
        flags = ("--concurrency", CONNECTIONS, "--json")
        done = run(*EVALSURE, "run", "sums.jsonl", "--model", *model, *flags, cwd=name)
    score = json.loads(done.output)["estimates"][0]
    if (score["value"], score["trials"]) != (1, trials):
        sys.exit(f"Not every trial of {model[0]} was scored right, so the timing is void.")
    return done.cpu_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=3000)
    trials = max(parser.parse_args().trials, 2)
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        models = {"openai:": ("openai:sums", "--base-url", f"{url}/v1"), "http": ("app.yaml",)}
        cpu_seconds(models["http"], url, 1)  # compiles the bytecode
        found = {
            key: [cpu_seconds(each, url, n) for n in (1, trials)] for key, each in models.items()
        }
        server.shutdown()
    each = {key: (whole - start) / (trials - 1) for key, (start, whole) in found.items()}
    rows = [(key, f"{found[key][0]:.2f}", f"{each[key] * 1000:.2f}") for key in models]
    print(f"{processor()}, {trials:,} trials, {CONNECTIONS} connections.\n")
    print(table(["Model", "One item, CPU s", "Each further trial, CPU ms"], rows))
    print(f"\nAn HTTP trial costs {each['http'] / each['openai:']:.2f} times an OpenAI one.")


if __name__ == "__main__":
    main()
