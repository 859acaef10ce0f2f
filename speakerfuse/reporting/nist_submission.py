"""The submission format of NIST's speaker recognition evaluations of the 1990s."""

from collections.abc import Iterator, Sequence

from speakerfuse.trials import Labels, Scores


def build_submission_rows(
    scores: Scores,
    model_sexes: Labels,
    train: str,
    test: str,
    threshold: float,
    fields: Sequence[str],
) -> Iterator[list[object]]:
    """Yield the `fields` of each trial. The decision is T for a score of at least `threshold`."""
    trials = scores.trials
    sex_codes = [sex.upper() for sex in model_sexes.get_labels(trials.models, "sex")]
    columns = trials.model_index.tolist(), trials.segment_index.tolist(), scores.values.tolist()
    for model_index, segment_index, score in zip(*columns, strict=True):
        record = {
            "sex": sex_codes[model_index],
            "train": train,
            "model": trials.models[model_index],
            "test": test,
            "segment": trials.segments[segment_index],
            "decision": "T" if score >= threshold else "F",
            "score": score,
        }
        yield [record[field] for field in fields]
