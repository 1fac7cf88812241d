"""Check that hubs, chains and similar inputs take linear time, and that oversized requests fail fast.

python benchmarks/growth.py [--only stats refine] [--scale 0.1] [--memory-limit 8]

It needs Linux. Each growth case runs one command on generated inputs of two sizes, ten times apart,
after an untimed run that loads the modules and kernels. Linear time gives a ratio of about 10 or less.

Each refusal case runs in a new process under RLIMIT_AS. It passes if the command fails without a traceback.
The exit status is 1 if a growth case fails or times out, or a refusal case does not pass.
"""

import argparse
import contextlib
import importlib
import io
import multiprocessing
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import print_row, time_call

PROGRAMS = {"kge-pyg": "kge_pyg", "relext": "relext"}
TRAINING_FLAGS = "--scorer complex --dim 32 --epochs 1"


def run_command(line):
    """Run a command in this process, and discard its output."""
    program, *arguments = shlex.split(line)
    main = importlib.import_module(f"{PROGRAMS[program]}.cli").main
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as stderr:
        try:
            main(arguments)
        except SystemExit as status:
            if status.code:
                raise RuntimeError(f"{line}: {stderr.getvalue().strip()}") from None


def write_rows(path, rows):
    Path(path).write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")


def generate_triples(triple_count, entity_count, relation_count):
    sizes = (entity_count, relation_count, entity_count)
    ids = np.random.default_rng(0).integers(sizes, size=(triple_count, 3)).tolist()
    return [(f"e{head}", f"r{relation}", f"e{tail}") for head, relation, tail in ids]


def train_model(triples):
    write_rows("facts.tsv", triples)
    run_command(f"kge-pyg train facts.tsv --out model {TRAINING_FLAGS}")


# Each prepare_* function writes its inputs to the working directory, and returns the command to measure.


def prepare_same_as_group(pairs):
    rows = [(first, "same as", second, 1) for first, second in pairs]
    rows += [(first, "likes", f"x{index}", 0.9) for index, (first, _) in enumerate(pairs)]
    write_rows("candidates.tsv", rows)
    write_rows("rules.tsv", [("works for", "functional")])
    return "kge-pyg refine candidates.tsv --ontology rules.tsv --out refined.tsv"


def prepare_same_as_chain(size):
    return prepare_same_as_group([(f"e{index}", f"e{index + 1}") for index in range(size)])


def prepare_same_as_star(size):
    return prepare_same_as_group([(f"e{index}", "hub") for index in range(size)])


def prepare_shared_pairs(size):
    write_rows("facts.tsv", [(f"a{j}", f"r{i}", f"b{j}") for i in range(size) for j in range(10)])
    return "kge-pyg stats facts.tsv"


def prepare_hub(size):
    triples = [("hub", "links", f"e{index}") for index in range(size)] + generate_triples(size, size, 2)
    train_model(triples)
    write_rows("claims.tsv", triples[:10])
    return "kge-pyg classify model claims.tsv"


def prepare_many_relations(size):
    train_model(generate_triples(50_000, 5_000, size))
    return "kge-pyg predict model"


def prepare_symbol_run(size):
    from relext.sample import FACTS, TEXTS

    if not Path("../extractor").exists():
        inputs = shlex.join([str(TEXTS), "--kb", str(FACTS)])
        run_command(f"relext train {inputs} --out ../extractor --preset fast --workers 1 --no-cache")
    Path("text.txt").write_text(
        f"Ada Lovelace was born in London. {'=' * size} Alan Turing died in Wilmslow."
    )
    return "relext extract ../extractor text.txt --out facts.jsonl --workers 1 --no-cache"


def prepare_sparse_workbook():
    from openpyxl import Workbook

    workbook = Workbook()
    for triple in generate_triples(3, 10, 2):
        workbook.active.append(triple)
    workbook.active["XFD1048576"] = "x"
    workbook.save("facts.xlsx")
    return "kge-pyg stats facts.xlsx"


def prepare_nested_json():
    Path("facts.json").write_text("[" * 100_000 + "]" * 100_000)
    return "kge-pyg stats facts.json"


def prepare_embed(flags):
    write_rows("edges.tsv", [(head, tail) for head, _, tail in generate_triples(5_000, 1_000, 1)])
    return f"kge-pyg embed edges.tsv --out vectors.npz {flags}"


def prepare_train(flags):
    write_rows("facts.tsv", generate_triples(5_000, 1_000, 5))
    return f"kge-pyg train facts.tsv --out model {flags}"


def prepare_predict(flags):
    train_model(generate_triples(50_000, 10_000, 20))
    return f"kge-pyg predict model {flags}"


# The name of each case, its function, and the smaller size.
GROWTH_CASES = {
    "refine, entities in a same-as chain": (prepare_same_as_chain, 3_000),
    "refine, entities in a same-as star": (prepare_same_as_star, 3_000),
    "stats, relations on the same 10 pairs": (prepare_shared_pairs, 500),
    "classify, edges of one hub": (prepare_hub, 5_000),
    "predict, relations of 50,000 triples": (prepare_many_relations, 500),
    "relext extract, length of a run of '='": (prepare_symbol_run, 20_000),
}
# The name of each case, its function, and that function's arguments.
REFUSAL_CASES = {
    "stats, workbook with a cell at XFD1048576": (prepare_sparse_workbook,),
    "stats, JSON nested 100,000 deep": (prepare_nested_json,),
    "embed --dim 10000000": (prepare_embed, "--dim 10000000"),
    "embed --walk-length 1000000000": (prepare_embed, "--walk-length 1000000000"),
    "embed --walks-per-node 1000000000": (prepare_embed, "--walks-per-node 1000000000"),
    "train --dim 10000000": (prepare_train, "--dim 10000000"),
    "predict --top 1000000000": (prepare_predict, "--top 1000000000"),
}


def time_sizes(prepare_command, sizes, directory):
    """Return the CPU seconds for each size, and the peak memory of this process in MB."""
    seconds = []
    for index, size in enumerate([sizes[0], *sizes]):
        (run_directory := Path(directory, str(index))).mkdir()
        with contextlib.chdir(run_directory):
            line, start = prepare_command(size), time.process_time()
            run_command(line)
            seconds.append(time.process_time() - start)
    return seconds[1:], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def prepare_in_directory(directory, prepare_command, *arguments):
    with contextlib.chdir(directory):
        return prepare_command(*arguments)


def run_in_new_process(timeout, function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply_async(function, arguments).get(timeout)
        pool.close()
        pool.join()  # A terminated worker would leak its semaphores.
        return result


def report_growth(name, directory, arguments):
    """Print the row of a growth case, and return whether it completed."""
    prepare_command, size = GROWTH_CASES[name]
    sizes = [factor * max(1, round(size * arguments.scale)) for factor in (1, 10)]
    (small, large), peak_megabytes = run_in_new_process(
        arguments.timeout, time_sizes, prepare_command, sizes, directory
    )
    cells = (f"{sizes[0]:,}", f"{small:.2f}", f"{sizes[1]:,}", f"{large:.2f}", f"{large / small:.1f}")
    print_row(name, *cells, peak_megabytes)
    return True


def report_refusal(name, directory, arguments):
    """Print the row of a refusal case, and return whether it passed."""
    line = run_in_new_process(arguments.timeout, prepare_in_directory, directory, *REFUSAL_CASES[name])
    program, *command_arguments = shlex.split(line)
    limit_bytes = int(arguments.memory_limit * 1e9)
    process, seconds = time_call(
        subprocess.run,
        [sys.executable, "-m", PROGRAMS[program], *command_arguments],
        cwd=directory,
        capture_output=True,
        text=True,
        timeout=arguments.timeout,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit_bytes, limit_bytes)),
    )
    has_passed = process.returncode > 0 and "Traceback" not in process.stderr
    message = process.stderr.strip().rpartition("\n")[2]
    print_row(name, "refused" if has_passed else f"FAILED ({process.returncode})", f"{seconds:.1f}", message)
    return has_passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], help="prefixes of case names")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the sizes of the growth cases")
    parser.add_argument("--memory-limit", type=float, default=8, help="RLIMIT_AS of the refusal cases, in GB")
    parser.add_argument("--timeout", type=float, default=300, help="the seconds after which a case fails")
    arguments = parser.parse_args()
    outcomes = []
    for cases, report_case, header in (
        (GROWTH_CASES, report_growth, ("Case", "Size", "CPU s", "Size", "CPU s", "Ratio", "Peak MB")),
        (REFUSAL_CASES, report_refusal, ("Case", "Result", "Seconds", "Message")),
    ):
        print_row(*header)
        for name in (name for name in cases if name.startswith(tuple(arguments.only))):
            try:
                with tempfile.TemporaryDirectory() as directory:
                    outcomes.append(report_case(name, directory, arguments))
            except (RuntimeError, multiprocessing.TimeoutError, subprocess.TimeoutExpired) as error:
                print_row(name, f"FAILED: {error!r}")
                outcomes.append(False)
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
