#!/usr/bin/env bash
# Writes a small archive of each kind into a new folder. Run it once for each format version.
set -euo pipefail
out=$(mkdir -- "$1" && cd -- "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf -- "$work"' EXIT
cd -- "$work"

cat >small.toml <<END
front_end = {frame_ms = 100, shift_ms = 100, cepstra = 3, derivatives = 0}
ubm = {components = 8}
hmm = {classes = 3}
subspace = {components = 8, align_cepstra = 2, rank = 2, common = 1}
verify = {components = 2, secondary_components = 1, close = 1, far = 1}
identify = {components = 2, secondary_components = 1}
END
sed 's/100/20/g; s/cepstra = 3/cepstra = 8/' small.toml >system.toml
speakerfuse prepare demo --speakers 64 --exp .
mkdir data/few
cp data/enrol/{wav.scp,utt2spk} data/few
sed -n '1p; 4p; 7p' data/enrol/segments >data/few/segments

stage() { speakerfuse "$@" --conf small.toml; }
stage extract data/background -o background.h5
stage extract data/few -o "$out/features.h5"
stage train-ubm background.h5 -o "$out/ubm.h5"
stage train-hmm background.h5 --labels audio/phones.ctm -o "$out/hmm.h5"
stage train-subspace background.h5 -o "$out/subspace.h5"
for world in ubm hmm subspace; do
  stage "train-$world" background.h5 --init "$out/$world.h5" --shard 1/1 -o "$out/${world}_statistics.h5"
  stage adapt "$out/$world.h5" "$out/features.h5" -o "$out/${world}_models.h5"
done
stage train-opd "$out/features.h5" --task verify --background background.h5 -o "$out/verify_models.h5"
stage train-opd "$out/features.h5" --task identify -o "$out/identify_models.h5"
for family in ubm hmm subspace verify identify; do
  stage score "$out/${family}_models.h5" "$out/features.h5" -o "$out/${family}_scores.txt"
done
stage score "$out/ubm_models.h5" "$out/features.h5" -o "$out/scores.h5"
awk '{print $1, $2, $1 == $2 ? "target" : "nontarget"}' "$out/ubm_scores.txt" |
  speakerfuse convert - -o "$out/key.h5"

speakerfuse extract data/background --conf system.toml -o fine.h5
speakerfuse train-subspace fine.h5 --conf system.toml -o stream.h5
speakerfuse pack stream.h5 --cohort data/background --train data/enrol -o "$out/system.h5"
awk 'BEGIN { for (i = 0; i < 12; i++) print "u" i, "[", sin(i) + i % 4, cos(3 * i), i % 2 + sin(7 * i) / 2, "]" }' >vectors.ark
awk '{ print $1, NR % 4 }' vectors.ark >vectors.utt2spk
speakerfuse convert vectors.ark --utt2spk vectors.utt2spk -o "$out/embeddings.h5"
speakerfuse train-backend "$out/embeddings.h5" --method plda -o "$out/backend.h5"
speakerfuse score "$out"/{embeddings,embeddings}.h5 --backend "$out/backend.h5" -o "$out/backend_scores.txt"
python - "$out/voice.flac" <<END
import pathlib, sys, soundfile
samples, rate = soundfile.read(min(pathlib.Path("audio").glob("*.wav")), 32000)
soundfile.write(sys.argv[1], samples, rate, "PCM_S8")
END
cd -- "$out"
speakerfuse enrol ann voice.flac --system system.h5 --gallery gallery.h5
speakerfuse enrol ann voice.flac --gallery starter_gallery.h5
