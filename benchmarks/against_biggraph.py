"""One epoch of PyTorch-BigGraph's ComplEx on a graph from scale.py, with our dim, batch and negatives.

It needs `pip install torchbiggraph 'setuptools<80'`, and runs one worker on one partition.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from torchbiggraph.config import ConfigSchema
from torchbiggraph.converters.import_from_tsv import convert_input_data
from torchbiggraph.train import train

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    path = parser.parse_args().file
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        relation = {"name": "all", "lhs": "all", "rhs": "all", "operator": "complex_diagonal"}
        config = ConfigSchema.from_dict(
            {
                "entity_path": directory,
                "edge_paths": [f"{directory}/edges"],
                "checkpoint_path": f"{directory}/model",
                "entities": {"all": {"num_partitions": 1}},
                "relations": [relation],
                "dynamic_relations": True,
                "dimension": 256,
                "global_emb": False,
                "comparator": "dot",
                "loss_fn": "softmax",
                "batch_size": 500,
                "num_batch_negs": 500,
                "num_uniform_negs": 12,
                "workers": 1,
                "eval_fraction": 0.0,
            }
        )
        start_time = time.perf_counter()
        convert_input_data(
            config.entities,
            config.relations,
            directory,
            config.edge_paths,
            [path],
            0,
            2,
            1,
            dynamic_relations=True,
        )
        read_time = time.perf_counter()
        train(config)
        epoch_seconds = time.perf_counter() - read_time
        print(f"Reading took {read_time - start_time:.1f} s, and an epoch {epoch_seconds:.1f} s.")
