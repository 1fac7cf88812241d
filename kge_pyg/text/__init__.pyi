from .batching import group_by_length as group_by_length
from .encoder import TextEncoder as TextEncoder
from .entailment import EntailmentModel as EntailmentModel
from .fine_tuning import fine_tune as fine_tune
from .hub import ModelReference as ModelReference
from .pretrained import PretrainedModel as PretrainedModel
from .pretrained import load_pretrained as load_pretrained
from .pretrained import use_fast_precision as use_fast_precision
