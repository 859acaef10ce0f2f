"""Fuzz targets for the parsers: `python tests/fuzz.py TARGET -max_total_time=120`, or `make fuzz`.

For any input, a parser must return or raise InputError. Arguments after TARGET are passed to
libFuzzer; the path of a saved finding replays it. tests/test_fuzz.py runs the seeds without
atheris.
"""

import contextlib
import io
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import soundfile
from shorten import encode_shorten_sphere

if __name__ == "__main__":
    import atheris

with (
    atheris.instrument_imports(include=["speakerfuse", "tomllib"])
    if __name__ == "__main__"
    else contextlib.nullcontext()
):
    from speakerfuse.corpora import king, librispeech, patterns
    from speakerfuse.corpora.nist import discs, table
    from speakerfuse.errors import InputError
    from speakerfuse.stages.validate import validate
    from speakerfuse.storage import embedding_files, trial_lists
    from speakerfuse.storage.audio import data_directory, decoding

    # The package imports these modules lazily, so they would not be instrumented otherwise.
    from speakerfuse.storage.embedding_formats import kaldi, numpy_files  # noqa: F401
    from speakerfuse.storage.text import (
        calibration,
        experiment,
        maps,
        multi_condition,
        phone_labels,
        settings_file,
    )
    from speakerfuse.storage.trial_formats import text_reader  # noqa: F401

CONF_DIRECTORY = Path(__file__).resolve().parents[1] / "conf"
RELEASED_DIRECTORY = Path(__file__).resolve().parent / "released/format_1"
INPUT_PATH = Path("input")
FILE_SEPARATOR = b"\f"  # separates the files of a multi-file input
NIST_RELEASE = table.read_releases(CONF_DIRECTORY / "nist.toml")["nist98"]


class Reader(NamedTuple):
    """A parser and its seed inputs.

    `read` receives the path of the input file in a temporary directory, and must accept every seed.
    A seed that is expensive to generate, such as audio or an archive, can be a function.
    """

    read: Callable[[Path], object]
    seeds: Sequence[bytes | Callable[[], bytes]]


def _split_input(path, file_names):
    """Split `path` into `file_names` in a directory, and return it. Empty parts are omitted."""
    directory = Path("input_files")
    directory.mkdir(exist_ok=True)
    parts = path.read_bytes().split(FILE_SEPARATOR) + [b""] * len(file_names)
    for file_name, part in zip(file_names, parts, strict=False):
        (directory / file_name).unlink(missing_ok=True)
        if part:
            (directory / file_name).write_bytes(part)
    return directory


def _read_data_directory(path):
    return data_directory.read_data_directory(
        _split_input(path, data_directory.LIST_NAMES), allow_commands=False
    )


def _read_manifest(path):
    return experiment.read_preparation_state(_split_input(path, ["prepared"]))


def _scan_index_file(path):
    release = table.Release(**vars(NIST_RELEASE) | {"index": ["{sex}{duration}.ndx"]})
    return discs.scan_discs(list(_split_input(path, ["m3.ndx"]).absolute().glob("*.ndx")), release)


def _match_pattern(path):
    files = [Path("/disc/train/Male/s1a/1234.wav"), Path("/disc/test/f/30/abcd.sph")]
    pattern = path.read_bytes().decode(errors="replace")
    matches = patterns.match_files(files, [pattern], ["sex", "duration", "segment"])
    return list(matches)


def _scan_releases(path):
    """Read a release table and scan with it, since only scanning uses its patterns and columns."""
    files = [Path("/sid98/train/male/s1a/1234.wav"), Path("/sid98/test/female/30/abcd.wav")]
    return [discs.scan_discs(files, release) for release in table.read_releases(path).values()]


def _read_king_table(path):
    return settings_file.parse_table(king.KingTable, settings_file.read_toml(path))


def _count_audio_samples(path):
    return len(decoding.read_audio(decoding.AudioSource(str(path)), 8000))


def _encode_tone(file_format, subtype=None):
    samples = np.sin(np.arange(300)) / 2
    if file_format == "shorten":
        return encode_shorten_sphere(samples, 2)
    soundfile.write(content := io.BytesIO(), samples, 16_000, subtype, format=file_format)
    return content.getvalue()


def _read_embeddings(file_name, path):
    Path("x.ark").write_bytes(ARK_SEED)
    Path("x.ids").write_text("a\n")
    return embedding_files.read_embedding_file(path.copy(file_name), Path("x.ids"))


def _encode_vectors(save):
    save(content := io.BytesIO(), np.ones((1, 2)))
    return content.getvalue()


def _make_archive_reader(file_name):
    """Return a reader that fuzzes the archive's `settings` attribute. HDF5 parses the rest."""

    def validate_with_settings(path):
        Path("a.h5").write_bytes((RELEASED_DIRECTORY / file_name).read_bytes())
        with h5py.File("a.h5", "r+") as file:
            file.attrs["settings"] = path.read_bytes().decode(errors="replace").replace("\0", "")
        return validate(Path("a.h5"))

    def read_stored_settings():
        with h5py.File(RELEASED_DIRECTORY / file_name, locking=False) as file:
            return file.attrs["settings"].encode()

    return Reader(validate_with_settings, [read_stored_settings])


def _read_stripped_conf(file_name):
    """Return the file `file_name` in conf/ without comments and blank lines."""
    lines = (CONF_DIRECTORY / file_name).read_bytes().splitlines(keepends=True)
    return b"".join(line for line in lines if line.strip() and not line.startswith(b"#"))


SCORE_SEEDS = [b"a b 1.5\na c -2e-3\n", b'model;test;llr\n"a";b;0,5\n', b"0.5 a b\r\n-1.5 a c\r\n"]
KEY_SEEDS = [b"a b target x\na c imp y\n", b"1,a,b\n0,a,c\n"]
TRIAL_SEEDS = [b"a b\n\xc3\xa9 c\n", b"modelid\tsegmentid\tside\ttargettype\na\tb\t\ttarget\n"]
MAP_SEEDS = [b"a x y z\nb w\n", b"a;x;y;\nb;w;;\n"]
DATA_LIST_SEEDS = (
    b"r a b.wav\ns sph2pipe -f wav -p -c 2 'a b.sph' |\n",
    b"u r 0 1.5\nv s 2 -1\n",
    b"u ann\nv bob\n",
    b"u,1\nv,2\n",
    b"ann f\nbob Male\n",
)
PHONE_SEEDS = [
    b";; note\nr A 0.5 0.25 aa 0.9\nr A 0.75 0.1 b\ns 1 0 1 aa\n",
    b"0 1600 h#\n1600 3200 aa\n",
    b"MillisecondsPerFrame: 1.0\nEND OF HEADER\n0 10 .pau\n10 90 a_x\n",
]
ARK_SEED = b"a [ 1.5 -2 ]\nb \0BFV \x04\x02\0\0\0\0\0\xc0?\0\0\0\xc0"
AUDIO_FORMATS = "WAV,WAV FLOAT,RF64,W64,AIFF,FLAC,NIST ULAW,OGG OPUS,MP3,shorten".split(",")
SETTINGS_SEED = (
    b'[front_end]\nframe_ms = 20\npitch = true\nfilter_scale = "mel"\n[ubm]\ncomponents = 8'
)
CALIBRATION_SEED = (
    b'{"format_version": 1, "weights": [1.5], "offset": -2, "training": {"prior": 0.1},'
    b'"durations": {"model": {"weights": [1], "offset": 0, "shortest": 1, "longest": 9}},'
    b'"inputs": [{}], "ranges": [[0, 1]]}'
)
MULTI_CONDITION_SEED = (
    b'{"format_version": 1, "kind": "multi-condition calibration", "extractor": "a",'
    b'"directions": [[1]], "hidden_weights": [], "weights": {"alone": [1, 0], "cohort": [1, 0]},'
    b'"training": {"speakers": 2, "speaker_pairs": 1, "conditions": 2}, "validations": {"alone":'
    b'{"target_llrs": [1], "nontarget_llrs": [0], "cllr": 1, "min_cllr": 0}},'
    b'"validated_calibration": "", "cautions": ["a"]}'
)

# Arrow and regular expressions are not instrumented, so coverage would not discover these tokens.
DICTIONARY_TOKENS = (
    "model segment speaker test score label target id start end sep=; nan inf 1e308 -1 1,234 "
    "true 99999999999999999999 null like "
    '[] {} **/ (a|b) # ;; "" \ufeff \u2212 \xa0 \x85 \u0663 \xb2 \r\n'
).split(" ")

# An input's first byte selects one of its target's readers.
TARGETS = {
    "lists": [
        Reader(trial_lists.read_trial_list, SCORE_SEEDS + KEY_SEEDS + TRIAL_SEEDS + MAP_SEEDS),
        Reader(trial_lists.read_scores, SCORE_SEEDS),
        Reader(trial_lists.read_key, KEY_SEEDS),
        Reader(partial(trial_lists.read_key, columns=["4"]), [KEY_SEEDS[0], TRIAL_SEEDS[1]]),
        Reader(trial_lists.read_trials, TRIAL_SEEDS + KEY_SEEDS),
        Reader(
            partial(trial_lists.read_trial_list, column_order="first", binary_list_type="reject"),
            SCORE_SEEDS[2:],
        ),
    ],
    "data": [
        Reader(_read_data_directory, [FILE_SEPARATOR.join(DATA_LIST_SEEDS), DATA_LIST_SEEDS[0]]),
        Reader(maps.read_map, MAP_SEEDS),
        Reader(maps.read_labels, DATA_LIST_SEEDS[2:]),
        Reader(maps.read_durations, [b"a 2.5\nb 30\n", b"a;2,5\n"]),
        Reader(maps.read_sexes, DATA_LIST_SEEDS[4:]),
    ],
    "audio": [
        Reader(
            _count_audio_samples,
            [partial(_encode_tone, *file_format.split()) for file_format in AUDIO_FORMATS],
        ),
    ],
    "archives": [
        _make_archive_reader(path.name) for path in sorted(RELEASED_DIRECTORY.glob("*.h5"))
    ],
    "embeddings": [
        Reader(partial(_read_embeddings, "x.ark"), [ARK_SEED]),
        Reader(partial(_read_embeddings, "x.scp"), [b"a x.ark:2\nb x.ark:15\n"]),
        Reader(partial(_read_embeddings, "x.npz"), [partial(_encode_vectors, np.savez)]),
        Reader(partial(_read_embeddings, "x.npy"), [partial(_encode_vectors, np.save)]),
    ],
    "phones": [Reader(phone_labels.read_phone_labels, PHONE_SEEDS)],
    "settings": [
        Reader(
            settings_file.read_settings, [SETTINGS_SEED, partial(_read_stripped_conf, "gmm.toml")]
        ),
        Reader(calibration.read_calibration, [CALIBRATION_SEED]),
        Reader(multi_condition.read_multi_condition_calibration, [MULTI_CONDITION_SEED]),
        Reader(_read_king_table, [partial(_read_stripped_conf, "king.toml")]),
        Reader(_scan_releases, [partial(_read_stripped_conf, "nist.toml")]),
    ],
    "corpora": [
        Reader(_scan_index_file, [b"# note\nabcd.wav 1234 1235\r\n\x1a"]),
        Reader(
            lambda path: discs.read_release_key([path], NIST_RELEASE),
            [b"abcd 30 1234 a b c d e f g h i j k l\n", b"1234 abcd target\n"],
        ),
        Reader(_match_pattern, [b"**/(test|x)/{sex}/{duration}/{segment:4}.*"]),
        Reader(librispeech._read_sexes, [b";ID |SEX\n14 | F | train\n"]),
        Reader(_read_manifest, [b"demo\n0123456789abcdef maps/1s\n- audio/a.wav\n"]),
    ],
}


def generate_seeds(target):
    for reader_index, reader in enumerate(TARGETS[target]):
        for seed in reader.seeds:
            yield bytes([reader_index]) + (seed() if callable(seed) else seed)


def run_target(target, content):
    readers = TARGETS[target]
    INPUT_PATH.write_bytes(content[1:])
    return readers[sum(content[:1]) % len(readers)].read(INPUT_PATH)


def main(target, *options):
    def run_input(content):
        with contextlib.suppress(InputError):
            run_target(target, content)

    logging.disable()
    warnings.simplefilter("error", RuntimeWarning)
    options = [
        option if option.startswith("-") else str(Path(option).absolute()) for option in options
    ]
    default_options = ["-timeout=10", "-max_len=8192", f"-artifact_prefix={Path.cwd()}/{target}-"]
    # libFuzzer ends the process itself, so the system or `make fuzz` must delete the directory.
    os.chdir(tempfile.mkdtemp(prefix="fuzz-"))
    Path("seeds").mkdir()
    for seed_index, seed in enumerate(generate_seeds(target)):
        Path("seeds", str(seed_index)).write_bytes(seed)
    escaped_tokens = (
        "".join(f"\\x{byte:02x}" for byte in token.encode()) for token in DICTIONARY_TOKENS
    )
    Path("dictionary").write_text("".join(f'"{token}"\n' for token in escaped_tokens))
    corpus_directories = [] if any(Path(option).is_file() for option in options) else ["seeds"]
    atheris.Setup(
        [sys.argv[0], "-dict=dictionary", *default_options, *options, *corpus_directories],
        run_input,
    )
    atheris.Fuzz()


if __name__ == "__main__":
    if sys.argv[1:2] and sys.argv[1] in TARGETS:
        main(*sys.argv[1:])
    print(*TARGETS)
    sys.exit(2 if sys.argv[1:] else 0)
