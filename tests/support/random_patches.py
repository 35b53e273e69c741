"""Patches that change a tiny model plainly, without the cost of an edit."""

import numpy as np

from evalsure.core.model import ModelOptions
from evalsure.models.local.checkpoint import set_up
from evalsure.models.local.patches import Origin, Update, patch_bytes


def save_random_patch(path, model, seed=0):
    from transformers import AutoModelForCausalLM

    weights = AutoModelForCausalLM.from_pretrained(model).named_parameters()
    name, shape = next((name, w.shape) for name, w in weights if "mlp" in name and w.ndim == 2)
    rng = np.random.default_rng(seed)
    update = Update(name, *(rng.standard_normal(size, dtype=np.float32) for size in shape))
    base = Origin(model="tiny", weights=set_up(str(model), ModelOptions()).fingerprint["weights"])
    path.write_bytes(patch_bytes(update, base, {}))
    return path
