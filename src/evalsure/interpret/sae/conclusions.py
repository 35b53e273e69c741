"""What a study of features may claim, and what it has to admit."""

from evalsure.core.evaluation import Notice
from evalsure.core.wording import counted, p_text
from evalsure.interpret.features import Effect, Feature, Features, Separation
from evalsure.interpret.sae.effects import explained

_UNEQUAL_LENGTH = 1.5
_PLACES = {"flagged": "flagged prompt", "controls": "control", "text": "passage"}


def conclusion(found: Features) -> str:
    quality, separation = found.quality, found.separation
    sentences = [f"{explained(quality, found.autoencoder.hook, 'token')}."]
    if any(warning.code == "sae_training_text_unknown" for warning in found.warnings):
        sentences.append("That is too good if it was trained on this text.")
    if separation:
        undecidable = any(warning.code == "too_few_prompts" for warning in found.warnings)
        sentences.append(_search(separation, undecidable))
    if found.features:
        sentences.append(_effects(found.features[0], found.target))
    return " ".join(sentences)


def search_warnings(
    *, dropped: int, lengths: tuple[float, float], undecidable: bool
) -> list[Notice]:
    messages = {}
    if dropped:
        messages["prompts_dropped"] = (
            f"Left out as empty, repeated or on both sides: {counted(dropped, 'prompt')}."
        )
    if max(lengths) > _UNEQUAL_LENGTH * min(lengths):
        messages["lengths_differ"] = (
            f"Flagged prompts average {lengths[0]:.1f} tokens and controls {lengths[1]:.1f}, so a "
            "feature may separate them by length alone. Use controls of similar length."
        )
    if undecidable:
        messages["too_few_prompts"] = (
            "With so few prompts no feature could pass the test at this confidence level, however "
            "well it separated them. Give 20 or more on each side."
        )
    return [Notice(code=code, message=message) for code, message in messages.items()]


def _search(separation: Separation, undecidable: bool) -> str:
    sets = f"{counted(separation.flagged, 'flagged prompt')} from "
    sets += counted(separation.controls, "control")
    if undecidable:
        return f"There are too few prompts to tell whether any feature separates {sets}."
    test = f"{p_text(separation.p_value)}, corrected for searching {separation.searched:,}"
    if not (number := len(separation.separating)):
        return f"No feature separates {sets} by more than chance would (best {test})."
    verb = "separates" if number == 1 else "separate"
    return (
        f"{counted(number, 'feature')} {verb} {sets}; the strongest is "
        f"{separation.separating[0]} ({test})."
    )


def _effects(feature: Feature, target: str | None) -> str:
    if not (feature.ablation and feature.steering):
        cause = "fires nowhere here" if not feature.frequency else "has too little to compare with"
        return f"Feature {feature.index} {cause}, so its effects were not all measured."
    what = f'the log-probability of "{target}" by' if target else "the next token by a KL of"
    sign = "+" if target else ""
    ablation, steering = feature.ablation, feature.steering
    return (
        f"Ablating feature {feature.index} on {_where(ablation)} moves {what} "
        f"{ablation.change.value:{sign}.3f} nats, {_against(ablation, sign)}; adding it to "
        f"{_where(steering)}, {steering.change.value:{sign}.3f}, {_against(steering, sign)}."
    )


def _where(effect: Effect) -> str:
    return counted(effect.prompts, _PLACES[effect.on])


def _against(effect: Effect, sign: str) -> str:
    low, high = effect.excess.low, effect.excess.high
    random = f"random features ({effect.random.value:{sign}.3f})"
    if low is None or high is None:
        return f"too few to compare with {random}"
    return f"{'not told apart' if low <= 0 <= high else 'which differs'} from {random}"
