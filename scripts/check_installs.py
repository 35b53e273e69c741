"""Install evalsure outside the checkout, and use it as a new user would.

    python scripts/check_installs.py [--local]

It goes into one new environment from a wheel, and into another from a git URL. Both are base
installs, with no torch. --local then adds that extra, and audits a small real model.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.server import serve  # noqa: E402

LOCAL_MODEL = "distilgpt2"
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name != "PYTHONPATH" and not name.startswith("GIT_") and not name.endswith("_API_KEY")
}


def run(folder, *command, code=0):
    done = subprocess.run(
        [*map(str, command)], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True
    )
    if done.returncode != code or "Traceback" in done.stderr:
        sys.exit(f"{command} ended with {done.returncode}:\n{done.stdout}\n{done.stderr}")
    return done


def require(holds, what):
    if not holds:
        sys.exit(f"Failed: {what}")
    print(f"  {what}", flush=True)


def install(folder, source):
    pip = (sys.executable, "-m", "pip", "--python", folder / "venv/bin/python")
    run(folder, *pip, "install", "--quiet", "--constraint", ROOT / "constraints.txt", source)


def audited(folder, out, *arguments):
    command = (folder / "venv/bin/evalsure", "audit", *arguments, "--out", out, "--json")
    result = json.loads(run(folder, *command).stdout)
    return result["complete"] and result["estimates"] and (folder / out / "report.html").exists()


def logged_sample(number, right):
    """As lm-eval writes one."""
    asked = {"gen_args_0": {"arg_0": f"What is {number} + 0?", "arg_1": {}}}
    reply = str(number) if right else "Pass."
    return {
        "doc_id": number,
        "doc": {},
        "target": str(number),
        "arguments": asked,
        "resps": [[reply]],
        "filtered_resps": [reply],
        "filter": "none",
        "metrics": ["exact_match"],
        "exact_match": float(right),
    }


def repository(folder):
    """The package's files in a repository of their own, since a checkout need not be one."""
    shutil.copytree(ROOT / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = ("-c", "user.name=evalsure", "-c", "user.email=evalsure@example.invalid")
    for command in (("init",), ("add", "."), (*author, "commit", "--message", "Snapshot")):
        run(folder, "git", *command)
    return f"git+{folder.as_uri()}"


def use_base_install(folder):
    evalsure, python = (folder / "venv/bin" / name for name in ("evalsure", "python"))
    probe = "import importlib.util as u, evalsure; print(u.find_spec('torch'), evalsure.__file__)"
    torch, place = run(folder, python, "-c", probe).stdout.split(maxsplit=1)
    require(torch == "None" and place.startswith(str(folder)), "it is installed, without torch")

    with serve(lambda request: "Answer: 4") as server:
        served = audited(folder, "served", "openai:mock", "--base-url", server.url)
    require(served, "it audits a served model")

    rows = [logged_sample(number, right=number % 4 > 0) for number in range(8)]
    log = folder / "samples_quiz_2026-01-01T00-00-00.000000.jsonl"
    log.write_text("".join(json.dumps(row) + "\n" for row in rows))
    result = json.loads(run(folder, evalsure, "report", log, "--json").stdout)
    tool, value = result["evaluations"][0]["tool"], result["estimates"][0]["value"]
    require(tool.startswith("lm-eval") and value == 0.75, "it reads another tool's log")

    refusal = run(folder, evalsure, "audit", LOCAL_MODEL, code=2).stderr
    require("evalsure[local]" in refusal, "it names the extra that a local model needs")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--local", action="store_true")
    local = parser.parse_args().local
    with tempfile.TemporaryDirectory() as name:
        temporary = Path(name).resolve()
        url = repository(temporary / "repository")
        run(temporary, sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", url)
        for kind, source in (("wheel", next(temporary.glob("*.whl"))), ("git", url)):
            print(f"From {kind}:", flush=True)
            (folder := temporary / kind).mkdir()
            run(folder, sys.executable, "-m", "venv", "--without-pip", "venv")
            install(folder, source)
            use_base_install(folder)
        if local:
            install(folder, "evalsure[local]")
            require(
                audited(folder, "local", LOCAL_MODEL), "with the extra, it audits a local model"
            )


if __name__ == "__main__":
    main()
