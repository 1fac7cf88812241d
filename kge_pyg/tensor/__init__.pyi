from .api import decompose as decompose
from .decomposition import Decomposition as Decomposition
