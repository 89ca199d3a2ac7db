"""Tell the user which method a job has chosen, and why."""

from makeway.learn.agreement import RISK, Certificate
from makeway.learn.classifier import Classifier
from makeway.learn.fields import MODEL_ALONE, STRONG, Weighing
from makeway.learn.policy import Comparison
from makeway.models.starter import EMBEDDING_STARTER
from makeway.protocol import Json

RARE = 10
"""A label that the model gave to fewer rows than this is too rare to say anything about."""
_MOST_NAMED = 8


def without_embedder(shown: int, examples: int) -> str:
    some = f", and is shown {shown:,} of the {examples:,} examples" if shown < examples else ""
    return (
        f"There is no embedding model, so the model answers every row{some}. "
        f"`makeway pull {EMBEDDING_STARTER}` gets that model."
    )


def as_ordered(classifier: Classifier, examples: int) -> str:
    """Return the sentence for a job whose user asked for `--method classifier`."""
    if not examples:
        return "The classifier answers every row, from the labels' names alone."
    return f"The classifier answers every row. {_accuracy(classifier)}"


def after_comparison(comparison: Comparison, classifier: Classifier) -> str:
    policy, outcome, tried, by_classifier, by_model, by_policy = comparison
    figures = (
        f"of {tried} held-out examples, doubtful ones first, the classifier got {by_classifier} "
        f"right and the model {by_model}"
    )
    if not tried:
        return f"The classifier gives every label, as the model fails. {_accuracy(classifier)}"
    is_alone = set(policy.weighings) == {MODEL_ALONE}
    choice = {
        "classifier": "The classifier gives every label, as the model doesn't help",
        "doubtful": f"The model helps with rows whose confidence is below {policy.threshold:.2f}",
        "all": "The model answers every row" if is_alone else "The model helps with all rows",
        "unclear": "The classifier and the model are weighed together, as neither is clearly best",
    }[outcome]
    are_combined = outcome != "classifier" and not is_alone
    together = f", and both together {by_policy}" if are_combined else ""
    return f"{choice}: {figures}{together}. {_accuracy(classifier)}"


def without_comparison(weighing: Weighing, examples: int) -> str:
    if weighing == MODEL_ALONE:
        return (
            "The model answers every row, because the embedding model's guesses aren't shown to "
            "agree with the model's. For a language other than English, see --embedder."
        )
    why = "there are no examples to test them on"
    if examples:
        why = f"{examples:,} examples are too few to tell which is better"
    most = " The model counts most, as its answers are steady." if weighing == STRONG else ""
    return f"The classifier and the model are weighed together, since {why}.{most}"


def _accuracy(classifier: Classifier) -> str:
    count = len(classifier.held_out_targets)
    accuracy = classifier.held_out_accuracy
    untaught = int((~classifier.held_out_targets.any(axis=0)).sum())
    missing = f" None of those has {untaught} of the labels." if untaught else ""
    return f"The classifier got {accuracy:.0%} of {count:,} held-out examples right.{missing}"


def of_agreement(
    certificate: Certificate | None, share: float, asked: int, rows: int, rare: list[str]
) -> Json:
    if certificate is None:
        return {
            "method": f"An agreement of {100 * share:g}% could not be certified with enough rows "
            "left to save, so the model answers every row.",
            "agreement": {"certified": None, "asked": rows, "rows": rows},
        }
    audit = certificate.audit
    sentence = (
        f"With {1 - RISK:.0%} confidence, at least {100 * share:g}% of the rows have the answer "
        f"that the model would give. The model was asked about {asked:,} of {rows:,} rows. The "
        f"classifier differed from the model in {audit.disagreed} of {audit.drawn} random draws."
    )
    if rare:
        more = f" and {len(rare) - _MOST_NAMED} more" if len(rare) > _MOST_NAMED else ""
        names = ", ".join(rare[:_MOST_NAMED])
        sentence += f" These labels are too rare to say anything about: {names}{more}."
    figures = {"certified": share, "confidence": 1 - RISK, "asked": asked, "rows": rows}
    draws = {"audited": audit.drawn, "disagreed": audit.disagreed, "rare_labels": rare}
    return {"method": sentence, "agreement": figures | draws}
