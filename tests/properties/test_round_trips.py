"""Write-read round trips of each file type, for arbitrary ids and values."""

from dataclasses import asdict, astuple
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from speakerfuse.errors import InputError
from speakerfuse.settings import FrontEnd, ListFormat, UbmTraining
from speakerfuse.storage.archives.features import FeatureArchive, write_features
from speakerfuse.storage.archives.gallery import Gallery, read_gallery, write_gallery
from speakerfuse.storage.archives.models import (
    ModelArchive,
    describe_background_model,
    read_background_model,
    write_models,
)
from speakerfuse.storage.archives.quantised_embeddings import StoredEmbeddings
from speakerfuse.storage.archives.reader import Header
from speakerfuse.storage.archives.segment_metadata import SegmentMetadata
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.trial_lists import read_trial_list, write_trial_list
from speakerfuse.trials import Key, Scores, Trials, get_trials

FILE_PATH = Path("file")
EDGE_CASE_IDS = (
    '007 7 NA nan 1e3 -1 0 1 0.5 1,5 target #1 a,b,c a;b;c "a" " é e\u0301 名 a/b.wav sep=; C:\\x'
).split()
IDS = st.sampled_from(EDGE_CASE_IDS) | st.text(
    st.characters(categories=["L", "N", "P", "S"], exclude_characters="#"), min_size=1, max_size=4
)
# Text readers parse these characters as CSV syntax at the start or end of an id.
TEXT_IDS = IDS.filter(lambda entry_id: entry_id[0] not in '",;' and entry_id[-1] not in ",;")
ID_LISTS = st.lists(IDS, min_size=1, max_size=4, unique=True)
FINITE_FLOATS = st.floats(allow_nan=False, allow_infinity=False)


def build_provenance(feature_dim):
    front_end = FrontEnd(cepstra=feature_dim, energy=False, derivatives=0)
    return {"front_end": asdict(front_end), "ubm": asdict(UbmTraining(2))}


def generate_float32_arrays(shape):
    return arrays(np.float32, shape, elements=st.floats(-1e8, 1e8, width=32))


@st.composite
def generate_trial_lists(draw, list_type, id_strategy):
    pairs = draw(st.lists(st.tuples(id_strategy, id_strategy), min_size=1, max_size=5, unique=True))
    id_tables = [list(dict.fromkeys(column)) for column in zip(*pairs, strict=True)]
    indexes = [
        np.array([id_tables[axis].index(pair[axis]) for pair in pairs], np.int32) for axis in (0, 1)
    ]
    trials = Trials(*id_tables, *indexes)
    if list_type == "scores":
        return Scores(trials, draw(arrays(float, len(pairs), elements=FINITE_FLOATS)))
    return Key(trials, draw(arrays(bool, len(pairs)))) if list_type == "key" else trials


def get_values_by_pair(trial_list):
    trials = get_trials(trial_list)
    values = getattr(trial_list, "values", getattr(trial_list, "is_target", np.zeros(len(trials))))
    return dict(zip(trials.format_pairs(range(len(trials))), values.tolist(), strict=True))


@pytest.mark.parametrize("file_format", get_args(ListFormat))
@pytest.mark.parametrize("list_type", ["scores", "key", "trials"])
@settings(max_examples=15)
@given(data=st.data())
def test_trial_lists_round_trip(list_type, file_format, data):
    id_strategy = TEXT_IDS if file_format in ("text", "voxceleb", "nist-tsv") else IDS
    trial_list = data.draw(generate_trial_lists(list_type, id_strategy))
    if (list_type, file_format) == ("trials", "hdf5"):
        with pytest.raises(InputError):
            write_trial_list(trial_list, FILE_PATH, file_format)
        return
    write_trial_list(trial_list, FILE_PATH, file_format)
    column_order = "first" if file_format == "voxceleb" and list_type != "trials" else "last"
    actual = read_trial_list(FILE_PATH, list_type, column_order=column_order)
    assert get_values_by_pair(actual) == get_values_by_pair(trial_list)


@settings(max_examples=15)
@given(ID_LISTS, st.integers(1, 3), st.data())
def test_feature_archives_round_trip(ids, feature_dim, data):
    segment_features = []
    for segment_id in ids:
        frames = data.draw(generate_float32_arrays((data.draw(st.integers(1, 4)), feature_dim)))
        recording, speaker, session = data.draw(st.tuples(IDS, IDS, IDS))
        start = data.draw(st.floats(0, 1e4))
        segment = Segment(
            segment_id, recording, start, start + 1, speaker, "f", session, 2e4, 2, 0.9, 1
        )
        frame_positions = np.arange(len(frames)) * 2 + len(segment_features)
        segment_features.append((segment, frames, frame_positions))
    header = Header("features", build_provenance(feature_dim), "fingerprint")
    write_features(FILE_PATH, header, feature_dim, segment_features)
    with FeatureArchive(FILE_PATH) as archive:
        actual = [
            (segment, archive.read_segment_frames(index), archive.read_frame_positions(index))
            for index, segment in enumerate(archive.read_segments())
        ]
    np.testing.assert_equal(actual, segment_features)


@settings(max_examples=15)
@given(ID_LISTS, st.data())
def test_model_archives_round_trip(ids, data):
    n_ids = len(ids)
    label_lists = st.lists(IDS | st.just(""), min_size=n_ids, max_size=n_ids)
    metadata = SegmentMetadata(ids, data.draw(label_lists), ["m"] * n_ids, data.draw(label_lists))
    ubm_arrays = {"means": data.draw(arrays(float, (2, 3), elements=st.floats(-1e8, 1e8)))}
    ubm_arrays |= {"weights": np.full(2, 0.5), "variances": np.ones((2, 3))}
    models = data.draw(generate_float32_arrays((n_ids, 2, 3)))
    frame_counts = np.arange(n_ids) + 2**40
    provenance = build_provenance(3) | {"world": describe_background_model("gmm", ubm_arrays)}
    header = Header("models", provenance, "fingerprint")
    write_models(FILE_PATH, header, ubm_arrays, metadata, frame_counts, (2, 3), [models])
    with ModelArchive(FILE_PATH) as archive:
        assert (archive.metadata, archive.header) == (metadata, header)
        actual = (
            read_background_model(archive),
            archive.frame_counts,
            archive.read_models(np.arange(n_ids)),
        )
    np.testing.assert_equal(actual, (ubm_arrays, frame_counts, models))


@settings(max_examples=15)
@given(ID_LISTS, st.data())
def test_galleries_round_trip(ids, data):
    n_ids = len(ids)
    positive_arrays = arrays(float, n_ids, elements=st.floats(0.01, 1e6))
    embeddings = StoredEmbeddings(
        codes=data.draw(arrays(np.int16, (n_ids, 5))),
        speech_seconds=data.draw(positive_arrays),
        channel_features=data.draw(generate_float32_arrays((n_ids, 26))),
    )
    recording_digests = [[f"{row}{index}" for index in range(row + 1)] for row in range(n_ids)]
    peak_arrays = arrays(np.int32, st.integers(0, 3), elements=st.integers(0, 2**31 - 1))
    fingerprints = [[data.draw(peak_arrays) for _ in digests] for digests in recording_digests]
    weights = data.draw(positive_arrays)
    gallery = Gallery("system", ids, recording_digests, fingerprints, weights, embeddings)
    write_gallery(FILE_PATH, gallery)
    np.testing.assert_equal(astuple(read_gallery(FILE_PATH)), astuple(gallery))
