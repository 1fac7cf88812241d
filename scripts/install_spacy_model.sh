#!/bin/sh
# Usage: install_spacy_model.sh PYTHON [PIPELINE...]
# Put spaCy pipelines, by default en_core_web_sm, into the environment of the given Python: by spaCy's own
# download or, where that cannot be reached, from conda-forge.
set -eu
python=$1
shift
[ $# -gt 0 ] || set -- en_core_web_sm

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
for pipeline in "$@"; do
    "$python" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec(sys.argv[1]))' "$pipeline" && continue
    PIP_RETRIES=1 "$python" -m spacy download "$pipeline" >/dev/null 2>&1 && continue

    if ! command -v micromamba >/dev/null; then
        echo "spaCy's download failed, and there is no micromamba to fetch the pipeline from conda-forge." >&2
        echo "To see why it failed, run: $python -m spacy download $pipeline" >&2
        exit 1
    fi
    micromamba create --quiet --yes --no-deps --prefix "$scratch/$pipeline.env" --channel conda-forge \
        "spacy-model-$pipeline=3.8.0"
    find "$scratch/$pipeline.env" -mindepth 1 -type d -name "$pipeline*" -prune -exec cp -RL {} "$packages" \;
done
