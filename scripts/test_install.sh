#!/bin/sh
# Install the last commit from a wheel and from a git URL, and run both commands outside the checkout, with the
# installed files read-only.
set -eu
checkout=$(pwd)
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT

# Root ignores write bits, unless it drops that capability.
run_unprivileged() {
    if [ "$(id -u)" = 0 ]; then setpriv --bounding-set=-dac_override "$@"; else "$@"; fi
}

git clone --quiet . "$scratch/clone"
.venv/bin/pip wheel --quiet --no-deps --wheel-dir "$scratch" "$scratch/clone"
cd "$scratch"
"$checkout/.venv/bin/python" -m venv env
for source in "$scratch"/*.whl "git+file://$checkout"; do
    env/bin/pip install --quiet --constraint "$checkout/constraints.txt" "$source"
    sh "$checkout/scripts/install_spacy_model.sh" env/bin/python
    chmod -R a-w env
    export XDG_CACHE_HOME="$scratch/cache"

    packages=$(echo env/lib/python*/site-packages)
    ls "$packages/kge_pyg/py.typed" "$packages/relext/py.typed"
    if run_unprivileged touch "$packages/kge_pyg/written" 2>/dev/null; then exit 1; fi
    sample=$packages/relext/sample
    run_unprivileged env/bin/kge-pyg train "$sample/facts.tsv" --preset fast --out predictor >/dev/null
    run_unprivileged env/bin/kge-pyg predict predictor --head "Niels Bohr" --relation "citizen of" --top 1
    run_unprivileged env/bin/relext train "$sample/texts.jsonl" --kb "$sample/facts.tsv" --out extractor --preset fast >/dev/null
    run_unprivileged env/bin/relext extract extractor "$sample/texts.jsonl" --out facts.html
    run_unprivileged env/bin/python -c '
import spacy
nlp = spacy.load("en_core_web_sm")
nlp.add_pipe("relext", config={"model": "extractor"})
assert nlp("Grace Hopper was born in New York City.")._.relations'
    echo "Works from $source"
    chmod -R u+w env
    env/bin/pip uninstall --quiet --yes kge-pyg
    rm -r predictor extractor facts.html
done
