from .auditing.api import audit as audit
from .duplicates.api import find_duplicates as find_duplicates
from .experiments.api import robustness as robustness
from .refinement.api import refine as refine
from .refinement.mining import mine_rules as mine_rules
from .refinement.ontology import read_ontology as read_ontology
from .statistics import graph_statistics as graph_statistics
from .statistics import plot_degrees as plot_degrees
