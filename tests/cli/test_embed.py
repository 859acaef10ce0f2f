"""`embed`, and the class `Embedder`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
import soxr
from harness import (
    SMALL_SYSTEM,
    generate_sessions,
    read_datasets,
    run_command,
    run_rejected,
    run_scoring,
    run_shell,
    synthesise_speech,
    write_audio,
    write_file,
)
from onnx_models import METADATA, build_network, compute_reference_output, write_network

from speakerfuse.numerics.features.fbank import FbankExtractor
from speakerfuse.recognition import Embedder, InputError, Recogniser, Samples
from speakerfuse.settings import Network

WESPEAKER_SETTINGS = 'network = { framework = "wespeaker", sample_rate = 16000 }\n'


@pytest.fixture(autouse=True)
def inputs(scratch_directory):
    write_network("network.onnx")
    for speaker in range(2):
        for session, samples in enumerate(generate_sessions(speaker, [3, 3])):
            write_audio(f"data/{speaker}/{session}.wav", samples)


def embed_data(options="--model network.onnx", output="out.h5"):
    run_command(f"embed data {options} -o {output}")
    return read_datasets(output)["vectors"]


@pytest.mark.parametrize(
    ("framework", "window_type", "full_scale"),
    [("3d-speaker", "povey", 1), ("wespeaker", "hamming", 32768)],
)
def test_embedding_is_the_mean_output_over_windows(framework, window_type, full_scale):
    write_network("network.onnx", metadata=METADATA | {"framework": framework})
    samples = soxr.resample(synthesise_speech(), 8000, 16000)
    samples *= 0.18 / np.percentile(samples.reshape(-1, 400).std(axis=1), 99, method="lower")
    frames = FbankExtractor(16000, 80, window_type).compute_fbank(samples, full_scale)
    outputs = [
        compute_reference_output(part - part.mean(axis=0)) for part in np.array_split(frames, 2)
    ]
    expected = sum(output / np.linalg.norm(output) for output in outputs)
    embedder = Embedder("network.onnx", Network(window_seconds=2, speech_range_db=200, dither_db=0))
    actual = embedder.extract_embedding(Samples(samples, 16000))
    np.testing.assert_allclose(actual, expected / np.linalg.norm(expected), atol=1e-3)


def test_level_and_long_pauses_do_not_change_the_embedding():
    samples, embedder = synthesise_speech(), Embedder("network.onnx", Network(dither_db=0))
    embeddings = [
        embedder.extract_embedding(Samples(gain * np.pad(samples, 8000 * pause_seconds), 8000))
        for gain, pause_seconds in ((1, 1), (32768, 1), (1e-4, 1), (1, 30))
    ]
    np.testing.assert_allclose(embeddings[1:], [embeddings[0]] * 3, atol=2e-3)


@pytest.mark.parametrize(("speed", "is_dithered"), [(1, True), (2, False)])
def test_only_narrowband_audio_is_dithered(speed, is_dithered):
    audio = Samples(synthesise_speech(), 8000 * speed)
    plain, default, repeated = (
        Embedder("network.onnx", settings).extract_embedding(audio)
        for settings in (Network(dither_db=0), Network(), Network())
    )
    assert np.array_equal(default, repeated)
    assert np.array_equal(default, plain) != is_dithered


@pytest.mark.parametrize("model", ["network.onnx", SMALL_SYSTEM])
def test_python_api_gives_the_vector_of_the_command(model):
    expected, embedder = embed_data(f"--model {model}")[2], Embedder(model)
    for audio in ("data/1/0.wav", Samples(*soundfile.read("data/1/0.wav"))):
        np.testing.assert_allclose(embedder.extract_embedding(audio), expected, atol=1e-6)
    for level in (0, 0.25):
        with pytest.raises(InputError, match="the samples: silent"):
            embedder.extract_embedding(Samples(np.full(16000, level), 8000))


def test_cosine_of_starter_embeddings_is_the_similarity_of_compare():
    embed_data("--model starter")
    expected = Recogniser().compare("data/0/0.wav", "data/1/1.wav").similarity
    assert run_scoring("score out.h5 out.h5")["0/0", "1/1"] == pytest.approx(expected, abs=1e-4)


def test_jobs_and_shards_do_not_change_the_archive():
    embed_data("--model network.onnx --jobs 1", "whole.h5")
    for number in range(1, 6):  # one shard is empty
        embed_data(f"--model network.onnx --jobs 2 --shard {number}/5", f"{number}.h5")
    run_command("merge 5.h5 4.h5 3.h5 2.h5 1.h5 -o merged.h5")
    np.testing.assert_equal(read_datasets("merged.h5"), read_datasets("whole.h5"))
    whole, merged = json.loads(run_command("info --json whole.h5 merged.h5").stdout)
    assert whole | {"path": ""} == merged | {"path": ""}
    assert (whole["segments"], whole["speakers"], whole["dimension"]) == (4, 2, 16)
    durations = run_command("info --durations whole.h5").stdout.split()[1::2]
    assert all(1.5 < float(seconds) <= 3 for seconds in durations)


def test_augmentation_embeds_chunks_as_new_speakers_and_sessions():
    write_file("a.toml", "augmentation = { speed_steps = 1, copies = 1, piece_seconds = 2 }")
    vectors = embed_data("--model network.onnx --augment --conf a.toml")
    (summary,) = json.loads(run_command("info --json out.h5").stdout)
    assert (summary["segments"], summary["speakers"]) == (4 * 3 * 2, 2 * 3)
    assert len(np.unique(vectors, axis=0)) == len(vectors)


def test_job_reruns_when_the_installed_network_changes():
    vectors = []
    for seed in (0, 0, 1):
        write_network("network_cache/campplus.onnx", seed=seed)
        run_command("job exp embed embed data -o out.h5")
        vectors.append((Path("out.h5").stat().st_mtime_ns, read_datasets("out.h5")["vectors"]))
    assert vectors[0][0] == vectors[1][0]
    assert not np.allclose(vectors[1][1], vectors[2][1])


def test_missing_default_network_names_the_remedy():
    assert "Run `speakerfuse download`" in run_rejected("embed data -o out.h5")


def test_other_network_or_window_length_is_another_extractor():
    embed_data()
    write_network("other.onnx", seed=1)
    write_file("short.toml", "network = { window_seconds = 1 }")
    for options in ("--model other.onnx", "--model network.onnx --conf short.toml"):
        embed_data(options, "other.h5")
        assert "differ in their extractor" in run_rejected("score out.h5 other.h5")


def test_settings_give_the_front_end_of_a_network_without_metadata():
    write_network("bare.onnx", metadata={})
    write_network("tagged.onnx", metadata={"framework": "wespeaker", "sample_rate": "16000"})
    write_file("w.toml", WESPEAKER_SETTINGS)
    expected = embed_data("--model tagged.onnx")
    np.testing.assert_equal(embed_data("--model bare.onnx --conf w.toml"), expected)
    message = run_rejected("embed data --model network.onnx --conf w.toml -o x.h5")
    assert "framework is '3d-speaker', but the settings give 'wespeaker'" in message


def build_network_with_operator(op_type, domain):
    model = build_network()
    model.graph.node[1].op_type, model.graph.node[1].domain = op_type, domain
    return model


def build_network_with_external_constant():
    model = build_network()
    tensor = model.graph.initializer.pop()
    onnx.external_data_helper.set_external_data(tensor, "data/0/0.wav")
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))
    return model


def build_network_with_nan_weights():
    model = build_network()
    model.graph.initializer[0].raw_data = np.full(80 * 64, np.nan, np.float32).tobytes()
    return model


@pytest.mark.parametrize(
    ("model", "expected_message"),
    [
        (b"", "is not an ONNX model"),
        (b"<html>404</html>", "is not an ONNX model"),
        (build_network().SerializeToString()[:5000], "is truncated"),
        (build_network({}), "its front end is unknown"),
        (build_network({"framework": "wespeaker"}), "has no sample_rate"),
        (build_network(METADATA | {"framework": "nemo"}), "its framework is 'nemo'"),
        (build_network(METADATA | {"sample_rate": "fast"}), "not a rate in Hz"),
        (build_network(METADATA | {"feature_normalize_type": "per_feature"}), "'per_feature'"),
        (build_network(input_shape=("N", 3, 80, 80)), "not a speaker embedding network"),
        (build_network(input_shape=("N", 300, 80)), "not a speaker embedding network"),
        (build_network(pooled_axes=[0]), "expected an output of shape (1, dimension)"),
        (build_network_with_nan_weights(), "NaN, infinite or zero"),
        (build_network_with_external_constant(), "stored in another file, which is not read"),
        (build_network_with_operator("PyOp", "ai.onnx.contrib"), "'PyOp', which is not run"),
        (build_network_with_operator("EPContext", "com.microsoft"), "which is not run"),
        (build_network_with_operator("Unknown", ""), "ONNX Runtime cannot load it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_network_is_reported(model, expected_message):
    write_file("bad.onnx", model if isinstance(model, bytes) else model.SerializeToString())
    message = run_rejected("embed data --model bad.onnx -o out.h5")
    assert message.startswith("Error: bad.onnx: ")
    assert expected_message in message


def test_onnx_runtime_telemetry_is_disabled_before_it_is_imported():
    write_file(
        "fake/onnxruntime.py", "import os\nprint(os.environ['ORT_DISABLE_TELEMETRY'])\nexit()\n"
    )
    script = "env -u ORT_DISABLE_TELEMETRY PYTHONPATH=fake speakerfuse embed data -o x.h5"
    assert run_shell(f"{script} --model network.onnx").stdout == "1\n"


def test_default_network_separates_real_speakers(real_network, real_data_directory):
    paths = [
        path
        for directory in sorted(real_data_directory.glob("voices/*/"))
        if len(recordings := sorted(directory.glob("*.opus"))) > 1
        for path in recordings[:2]
    ][:12]
    for path in paths:
        write_audio(f"real/{path.parent.name}/{path.stem}.wav", *soundfile.read(path, 32_000))
    run_command("download --from", real_network)
    run_command("embed real -o real.h5")
    scores = run_scoring("score real.h5 real.h5")
    ids = [f"{path.parent.name}/{path.stem}" for path in paths]
    target_scores = [scores[ids[row], ids[row + 1]] for row in range(0, 12, 2)]
    nontarget_scores = [scores[ids[row], ids[row + 2]] for row in range(10)]
    assert np.mean(target_scores) > np.mean(nontarget_scores) + 0.35
