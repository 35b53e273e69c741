"""Has SAELens write the tiny autoencoders in tests/interpret/sae/saelens, with its own results.

Run it in an environment of its own that has sae-lens 6.57. Given a folder, it instead prints how
far evalsure's activations are from SAELens's on the autoencoder there.
"""

import json
import sys
from pathlib import Path

import torch
from sae_lens import (
    SAE,
    JumpReLUSAE,
    JumpReLUSAEConfig,
    StandardSAE,
    StandardSAEConfig,
    TopKSAE,
    TopKSAEConfig,
)
from safetensors.torch import save_file

FOLDER = Path(__file__).parents[1] / "tests/interpret/sae/saelens"
SIZES = {"d_in": 4, "d_sae": 8}
HOOK = "blocks.1.hook_resid_post"
KINDS = {
    "standard": (StandardSAE, StandardSAEConfig, {}),
    "topk": (TopKSAE, TopKSAEConfig, {"k": 3}),
    "topk_rescaled": (TopKSAE, TopKSAEConfig, {"k": 3, "rescale_acts_by_decoder_norm": True}),
    "jumprelu": (JumpReLUSAE, JumpReLUSAEConfig, {}),
}
# SAELens no longer writes these, but reads them. Each replaces the config of a current kind.
OLDER = {
    "older_standard": ("standard", {"hook_point": HOOK}),
    "older_topk": (
        "topk",
        {
            "architecture": "standard",
            "hook_name": HOOK,
            "activation_fn_str": "topk",
            "activation_fn_kwargs": {"k": 3},
        },
    ),
}


def write(name: str, kind: str, *, subtracts: bool) -> None:
    model, config, settings = KINDS[kind]
    sae = model(config(**SIZES, **settings, apply_b_dec_to_input=subtracts))
    sae.cfg.metadata.hook_name = HOOK
    for weight in sae.parameters():
        weight.normal_()
    sae.save_model(FOLDER / name)


def main() -> None:
    torch.manual_seed(0)
    for kind in KINDS:
        write(kind, kind, subtracts=True)
        write(f"{kind}_no_bias", kind, subtracts=False)
    for name, (kind, settings) in OLDER.items():
        write(name, kind, subtracts=True)
        config = {**SIZES, "dtype": "float32", "model_from_pretrained_kwargs": {}, **settings}
        (FOLDER / name / "cfg.json").write_text(json.dumps(config))
    results = {"inputs": torch.randn(12, SIZES["d_in"]) + 0.5}
    for folder in sorted(path for path in FOLDER.iterdir() if path.is_dir()):
        sae = SAE.load_from_disk(folder)
        results[f"{folder.name}.activations"] = sae.encode(results["inputs"])
        results[f"{folder.name}.reconstructions"] = sae(results["inputs"])
    save_file(results, FOLDER / "results.safetensors")


def compare(folder: str) -> None:
    from evalsure.interpret.sae.files import load_sae

    theirs, ours = SAE.load_from_disk(folder), load_sae(folder)
    inputs = theirs.b_dec + torch.randn(100, ours.width, generator=torch.Generator().manual_seed(0))
    print(type(theirs).__name__, theirs.cfg.metadata.hook_name)
    print("activations", float((theirs.encode(inputs) - ours.encode(inputs)).abs().max()))
    print("reconstructions", float((theirs(inputs) - ours.decode(ours.encode(inputs))).abs().max()))


if __name__ == "__main__":
    with torch.no_grad():
        compare(sys.argv[1]) if sys.argv[1:] else main()
