"""From a request to the record of its attempts, and a patch if one was accepted."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.interpret.editing.editor import ablation_attempts, ablation_layers
from evalsure.interpret.editing.projection import find_projection
from evalsure.interpret.editing.records import Ablation, EditLog, LayersFrom, Rewrite
from evalsure.interpret.editing.rewriting import choose_layers, rewrite_attempts, starting_point
from evalsure.interpret.editing.weights import Corpus
from evalsure.interpret.hooked import Specimen
from evalsure.interpret.sae import load_sae
from evalsure.models.local.patches import Origin, patch_bytes, sample_of


def make_edit(
    specimen: Specimen,
    request: Rewrite | Ablation,
    layers: Sequence[int],
    text: Path | None,
    seed: int,
) -> tuple[EditLog, bytes | None]:
    layers = [*dict.fromkeys(layers)]
    _check_layers(specimen, layers)
    source: LayersFrom = "given"
    warnings: list[Notice] = []
    if isinstance(request, Rewrite):
        before = starting_point(specimen, request)
        corpus = Corpus(specimen, text, seed)
        if not layers:
            layers, source = choose_layers(specimen, request, seed)
        tried = [*rewrite_attempts(specimen, corpus, request, before, layers)]
    else:
        sae, warnings = load_sae(request.sae).fitted(specimen)
        sae.direction(request.feature)  # refuses a feature that it lacks, before the slow work
        corpus = Corpus(specimen, text, seed)
        if not layers:
            layers, source = ablation_layers(specimen, sae), "autoencoder"
        tried = [*ablation_attempts(specimen, corpus, sae, request.feature, layers)]
    log = EditLog(
        model=specimen.name,
        request=request,
        layers_from=source,
        text=corpus.source,
        tokens=corpus.passages.numel(),
        seed=seed,
        attempts=tuple(attempt for attempt, _ in tried),
        warnings=tuple(warnings),
    )
    if not log.accepted:
        return log, None
    return log, patch_bytes(tried[-1][1], _origin(specimen), log.model_dump(mode="json"))


def _check_layers(specimen: Specimen, layers: Sequence[int]) -> None:
    """Before any slow work, so that an unsupported architecture is refused at once."""
    depth = len(specimen.anatomy.blocks)
    for layer in layers or [depth // 4]:
        if not 0 <= layer < depth:
            raise InputError(f"{specimen.name} has no layer {layer}. Use 0 to {depth - 1}.")
        find_projection(specimen.anatomy, layer)


def _origin(specimen: Specimen) -> Origin:
    known: dict[str, Any] = specimen.fingerprint
    if isinstance(known["weights"], dict):
        return Origin(
            model=known["model"], weights=known["weights"], patches=known.get("patches", ())
        )
    return Origin(model=known["model"], weights=None, sample=sample_of(specimen.anatomy.module))
