"""Runs `evalsure agree` in this process, since its tests need it many times."""

import json

from click.testing import CliRunner

from evalsure.cli import evalsure


def agree_text(*args, code=0):
    done = CliRunner().invoke(
        evalsure, ["agree", *map(str, args)], catch_exceptions=False, env={"COLUMNS": "300"}
    )
    assert done.exit_code == code, done.output
    return done.stdout if code != 2 else done.stderr


def agree(*args, code=0):
    return json.loads(agree_text(*args, "--json", code=code))


def refusal(*args):
    return agree_text(*args, code=2)


def written(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def repeated(flag, *values):
    return [part for value in values for part in (flag, value)]
