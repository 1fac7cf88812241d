"""PyTorch Geometric components: decoders, KGE models, encoders and link predictors."""

import lazy_loader

import kge_pyg.nn.decoders  # noqa: F401 (registers the built-in decoders before any user's)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
