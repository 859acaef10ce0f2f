"""Grouping of each model's segments into sessions, for multilateral scoring."""

from collections import defaultdict
from pathlib import Path

from speakerfuse.storage.archives.features import FeatureArchive
from speakerfuse.trials import SegmentGroups


def group_sessions(features: Path, models: SegmentGroups) -> tuple[SegmentGroups, SegmentGroups]:
    """Return the sessions of each of `models`, and the segments of each of those sessions.

    A segment without a session label is a separate session. Session ids are built from segment ids,
    since two models may use different segments of one session.
    """
    with FeatureArchive(features, models), FeatureArchive(features) as feature_archive:
        session_by_segment = dict(
            zip(feature_archive.metadata.ids, feature_archive.metadata.sessions, strict=True)
        )
    sessions_by_model: SegmentGroups = {}
    segments_by_session: SegmentGroups = {}
    for model, segment_ids in models.items():
        groups = defaultdict(list)
        for segment_id in segment_ids:
            groups[session_by_segment[segment_id] or (segment_id,)].append(segment_id)
        model_sessions = {"+".join(group): group for group in groups.values()}
        sessions_by_model[model] = list(model_sessions)
        segments_by_session |= model_sessions
    return sessions_by_model, segments_by_session
