"""Unsupervised node embeddings of any graph, as scikit-learn style estimators."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
