"""Kill training at random moments, mostly while it saves a checkpoint or the model.

After each kill the directory must load as the earlier model or the new one, and the resumed run must end with
the weights of an uninterrupted one.
"""

import argparse
import collections
import multiprocessing
import random
import tempfile
import time
from pathlib import Path

import torch

from kge_pyg import KnowledgeGraph, fit, load

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kills", type=int, default=100)
parser.add_argument("--small-disk", type=Path, help="an empty directory on a disk of a few MB, to be filled")
arguments = parser.parse_args()

torch.set_num_threads(1)  # A forked process cannot use its parent's threads.
random.seed(0)
graph = KnowledgeGraph.from_rows([(f"e{i % 211}", f"r{i % 3}", f"e{i % 199}") for i in range(600)])


def train_model(out, seed, resume=False):
    return fit(
        graph,
        "complex",
        out=out,
        seed=seed,
        resume=resume,
        checkpoint_seconds=0,
        dim=256,
        epochs=0.5,
        device="cpu",
    )


def serialize_weights(model):
    return model.vectors().values.tobytes()


def start_training_process(out):
    process = multiprocessing.get_context("fork").Process(target=train_model, args=(out, 1))
    process.start()
    return process


with tempfile.TemporaryDirectory() as directory:
    out = Path(directory) / "model"
    earlier_model, new_model = train_model(out, 0), train_model(out, 1)
    model_names, outcomes = (
        {
            serialize_weights(earlier_model): "the earlier model",
            serialize_weights(new_model): "the new model",
        },
        collections.Counter(),
    )
    start_time = time.perf_counter()
    start_training_process(out).join()
    seconds = time.perf_counter() - start_time
    while outcomes.total() < arguments.kills:
        earlier_model.save(out)
        process = start_training_process(out)
        # Half the kills target the end, where the model is saved.
        process.join(seconds * random.uniform(random.choice([0, 0.75]), 1.05))
        process.kill()
        process.join()
        if process.exitcode < 0:
            outcomes[model_names[serialize_weights(load(out))]] += 1
            assert serialize_weights(train_model(out, 1, resume=True)) == serialize_weights(new_model)
        else:
            assert process.exitcode == 0
            seconds *= 0.95
    print(f"{outcomes.total()} kills left {dict(outcomes)}; every resumed run ended with the same weights.")

if arguments.small_disk:
    out = arguments.small_disk / "model"
    earlier_model.save(out)
    filler = arguments.small_disk / "filler"
    with filler.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(4096))
        except OSError:
            file.truncate(file.tell() - 100_000)
    try:
        train_model(out, 1)
    except OSError as error:
        print(f"On a full disk: {error}\nThe directory loads as {model_names[serialize_weights(load(out))]}.")
