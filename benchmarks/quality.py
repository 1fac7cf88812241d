"""Measure filtered test MRR and training time for each given graph, scorer, encoder, loss and preset."""

import itertools
import time

from common import SCORERS, create_parser, load_kernels, print_row, read_graph, time_call

from kge_pyg import evaluate, fit

parser = create_parser(__doc__)
parser.add_argument("--graphs", nargs="+", default=["fb15k-237", "wn18rr"])
parser.add_argument("--scorers", nargs="+", default=SCORERS, help="or none, for the path encoder alone")
parser.add_argument("--encoders", nargs="+", default=["table"])
parser.add_argument("--losses", nargs="+", default=["softmax"])
parser.add_argument("--presets", nargs="+", default=["default"])
arguments = parser.parse_args()

load_kernels()
print_row(
    "graph",
    "scorer",
    "encoder",
    "loss",
    "preset",
    "valid MRR",
    "test MRR",
    "95% interval",
    "Hits@1",
    "Hits@10",
    "seconds",
    "CPU seconds",
)
for name in arguments.graphs:
    graph = read_graph(arguments, name)
    choices = (arguments.scorers, arguments.encoders, arguments.losses, arguments.presets)
    for scorer, encoder, loss, preset in itertools.product(*choices):
        cpu_start = time.process_time()
        model, seconds = time_call(
            fit, graph, None if scorer == "none" else scorer, encoder=encoder, loss=loss, preset=preset
        )
        cpu_seconds = time.process_time() - cpu_start
        metrics = evaluate(model)
        interval = "{:.3f} to {:.3f}".format(*metrics["mrr_interval"])
        scores = [f"{model.validation['mrr']:.4f}", f"{metrics['mrr']:.4f}", interval]
        print_row(
            name,
            scorer,
            encoder,
            loss,
            preset,
            *scores,
            f"{metrics['hits@1']:.3f}",
            f"{metrics['hits@10']:.3f}",
            f"{seconds:.1f}",
            f"{cpu_seconds:.1f}",
        )
