"""A patch reaches the workers of a new Ray cluster, on loopback."""

from importlib.util import find_spec

import pytest

import evalsure
from support.random_patches import save_random_patch
from support.tiny_models import save_tiny_model


@pytest.mark.local
@pytest.mark.skipif(not find_spec("ray"), reason='needs the extra "ray"')
def test_a_patched_run_on_a_cluster_equals_a_local_one(tmp_path, monkeypatch):
    def run(out, **options):
        report = evalsure.run(task, model, out=out, progress=False, **options)
        (evaluation,) = report.to_dict()["evaluations"]
        identity = evaluation["system"], evaluation["fingerprint"]["model"]
        return identity, next(report.trials()).output.logprobs

    monkeypatch.chdir(tmp_path)  # the patch's path is relative, and a worker starts elsewhere
    model, task = save_tiny_model(tmp_path / "tiny"), tmp_path / "q.csv"
    task.write_text("input,choices,target\nThe capital of,Paris|game,Paris\n")
    patch = save_random_patch(tmp_path / "fix.safetensors", model).name
    _, unpatched = run("plain")
    local, expected = run("here", patch=patch)
    remote, found = run("there", patch=patch, cluster="ray", workers=1)
    assert remote == local
    assert found == pytest.approx(expected, abs=1e-4)
    assert found != pytest.approx(unpatched, abs=0.01)
