"""HolE is ComplEx in the Fourier basis (Hayashi and Shimbo 2017), and trains far better there.

N3 and Adagrad act on each coordinate, and only in that basis is the score separable by coordinate.
"""

import math
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from kge_pyg.errors import InputError, format_option
from kge_pyg.nn.decoder import Decoder
from kge_pyg.nn.decoders.complex import ComplExDecoder
from kge_pyg.nn.decoders.hole import HolEDecoder
from kge_pyg.nn.entity_table import EntityTable
from kge_pyg.nn.link_predictor import LinkPredictor
from kge_pyg.nn.predictor import Predictor


def get_training_class(decoder_class: type[Decoder]) -> type[Decoder]:
    """Return the decoder that a table is trained with when `decoder_class` is requested."""
    return ComplExDecoder if decoder_class is HolEDecoder else decoder_class


def compute_spectrum_size(dim: int) -> int:
    """Return the number of floats in the complex frequencies of a real vector. Its real ones stay 0."""
    if dim < 3:
        raise InputError(f"Expected {format_option('dim')} to be at least 3 for hole, got {dim}.")
    return (dim - 1) // 2 * 2


@torch.no_grad()
def convert_to_hole(predictor: Predictor, dim: int) -> Predictor:
    """Return the HolE model of size `dim` with the same scores as the ComplEx table `predictor`."""

    def invert_spectra(spectra: Tensor) -> Tensor:
        return torch.fft.irfft(
            torch.complex(*(F.pad(part, (1, 0)) for part in spectra.chunk(2, dim=1))), n=dim
        )

    source = cast(LinkPredictor, predictor)
    vectors = invert_spectra(cast(EntityTable, source.encoder).weight).mul_(math.sqrt(dim / 2))
    return _rebuild_predictor(source, HolEDecoder, vectors, invert_spectra(source.decoder.rel_emb))


@torch.no_grad()
def convert_to_spectral(predictor: Predictor) -> Predictor:
    """Invert `convert_to_hole`."""
    source = cast(LinkPredictor, predictor)
    dim = source.decoder.hidden_channels

    def compute_spectra(signals: Tensor) -> Tensor:
        frequencies = torch.fft.rfft(signals)[:, 1 : 1 + compute_spectrum_size(dim) // 2]
        return torch.cat([frequencies.real, frequencies.imag], dim=1)

    vectors = compute_spectra(source.get_entity_vectors()) / math.sqrt(dim / 2)
    return _rebuild_predictor(source, ComplExDecoder, vectors, compute_spectra(source.decoder.rel_emb))


def _rebuild_predictor(
    source: LinkPredictor, decoder_class: type[Decoder], entity_vectors: Tensor, relation_vectors: Tensor
) -> Predictor:
    with torch.random.fork_rng(devices=[]):
        decoder = decoder_class(*relation_vectors.shape)
    decoder.rel_emb.copy_(relation_vectors)
    table = cast(EntityTable, source.encoder).replace_vectors(entity_vectors)
    predictor = type(source)(table, decoder, reciprocal=source.reciprocal)
    predictor.workers = source.workers
    return predictor.eval()
