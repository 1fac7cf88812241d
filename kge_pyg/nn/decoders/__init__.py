"""The built-in decoders, one per module. Importing a decoder registers it."""

from kge_pyg.nn.decoder import DECODERS as DECODERS

from .complex import ComplExDecoder as ComplExDecoder
from .conve import ConvEDecoder as ConvEDecoder
from .cp import CPDecoder as CPDecoder
from .distmult import DistMultDecoder as DistMultDecoder
from .hole import HolEDecoder as HolEDecoder
from .rescal import RESCALDecoder as RESCALDecoder
from .rotate import RotatEDecoder as RotatEDecoder
from .stranse import STransEDecoder as STransEDecoder
from .transe import TransEDecoder as TransEDecoder
from .transh import TransHDecoder as TransHDecoder
from .transr import TransRDecoder as TransRDecoder
from .tucker import TuckERDecoder as TuckERDecoder
