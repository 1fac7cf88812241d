"""Parse every RDF syntax that pyoxigraph supports into a table of statements."""

import logging
import re
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from typing import Any

import polars as pl

from kge_pyg.errors import InputError

from .atomic import PathLike
from .json_records import JSON_START, JSON_SUFFIXES, check_json_depth
from .text import decode_text, get_expansion_limit, get_format_suffix, read_bytes, read_prefix

logger = logging.getLogger(__name__)

# A constant base gives relative IRIs the same meaning in every file, and keeps local paths out of results.
BASE_IRI = "relative://base/"
# N-Triples is parsed as Turtle, its superset, because files with that suffix often declare prefixes.
_SYNTAX_BY_SUFFIX = {
    **dict.fromkeys((".nt", ".ntriples", ".ttl", ".turtle", ".rdf", ".rdfs", ".owl"), "ttl"),
    **dict.fromkeys((".nq", ".nquads"), "nq"),
    **dict.fromkeys((".jsonld", *JSON_SUFFIXES), "jsonld"),
    ".trig": "trig",
    ".n3": "n3",
    ".xml": "rdf",
}
_XML_START = re.compile(r"\s*<(\?xml|!--|!DOCTYPE|[\w:.-]+\s+[\w:.-]+\s*=)")
_XML_ENCODING = re.compile(r"""\s*<\?xml[^>]*?(\sencoding\s*=\s*["']([\w.:-]+)["'])""")
_XML_ENTITY = re.compile(r"""<!ENTITY\s+(?:%\s+)?([\w.:-]+)\s+("[^"]*"|'[^']*')""")
_XML_REFERENCE = re.compile(r"&([\w.:-]+);")
_MAX_TRIPLE_TERM_DEPTH = 100
_JSON_LD_KEY = re.compile(r'"@(context|graph|value)"\s*:|:\s*(\[\s*)?\{\s*"@id"\s*:')
_UNDERSCORE_TAG = re.compile(r'"@(?<=[^\s\\]"@)([A-Za-z]{2,3})_([A-Za-z0-9]{2,4})(?=\s)')
_PLAIN_IRI = r"^[a-z]+://[A-Za-z0-9.-]+/[A-Za-z0-9/_.,:;()~=&+!'*@$-]*(#[A-Za-z0-9/_.:-]*)?$"
_LANGUAGE_TAG = r'"@([A-Za-z0-9]+(?:-[A-Za-z0-9]+)*)(?:--[a-z]+)?$'
_REIFIES = "http://www.w3.org/1999/02/22-rdf-syntax-ns#reifies"


def is_rdf_file(path: PathLike) -> bool:
    """Return whether a file is RDF, by its suffix or, for JSON, by the keywords of JSON-LD.

    Args:
        path: The file's path.
    """
    suffix = get_format_suffix(path)
    if suffix in JSON_SUFFIXES:
        prefix = read_prefix(path)
        return _JSON_LD_KEY.search(prefix) is not None or ('"@id"' in prefix and '"@type"' in prefix)
    return suffix in _SYNTAX_BY_SUFFIX


def read_statements(path: PathLike, encoding: str | None = None) -> tuple[pl.DataFrame, dict[str, str]]:
    """Read the asserted statements of an RDF file. Named graphs are merged.

    Args:
        path: The file's path.
        encoding: Overrides the default encoding and that of an XML declaration.

    Returns:
        The columns head, relation and tail, with terms as in N-Triples but IRIs without angle brackets;
        and the prefixes that the file declares.
    """
    from .ntriples import restore_names
    from .reification import drop_reifications

    text, syntax = _read_document(path, encoding)
    repaired_tag_count = 0
    if syntax not in ("rdf", "jsonld"):  # The grammar rejects a locale name such as en_US, even leniently.
        text, repaired_tag_count = _UNDERSCORE_TAG.subn(r'"@\1-\2', text)
    ntriples, prefixes = _convert_to_ntriples(text, syntax, path)
    del text
    statements = drop_reifications(_drop_triple_terms(_split_terms(ntriples, path), path))
    _report_invalid_terms(statements, repaired_tag_count, path)
    return restore_names(_rename_blank_nodes(statements, Path(path))), prefixes


def extract_language_tag(term: pl.Expr) -> pl.Expr:
    """Return the lower-case language tag of a literal, or null."""
    return term.str.extract(_LANGUAGE_TAG).str.to_lowercase()


def _read_document(path: PathLike, encoding: str | None) -> tuple[str, str]:
    """Return the text of a file, and the usual suffix of its syntax."""
    content = read_bytes(path)
    declaration = _XML_ENCODING.match(content[:200].decode("latin-1"))
    if encoding is None and declaration and not declaration[2].lower().startswith("utf"):
        encoding = declaration[2]
    text = decode_text(content, str(path), encoding)
    suffix = get_format_suffix(path)
    if _XML_START.match(text):
        if declaration := _XML_ENCODING.match(text):  # The parser refuses any declaration but UTF-8.
            text = text[: declaration.start(1)] + text[declaration.end(1) :]
        _check_entity_expansion(text, path)
        syntax = "rdf"
    else:
        _check_triple_term_depth(text, path)
        is_json = suffix != ".trig" and JSON_START.match(text)
        syntax = "jsonld" if is_json else _SYNTAX_BY_SUFFIX.get(suffix, "ttl")
    if syntax == "jsonld":
        check_json_depth(text, str(path))
        if suffix in (".jsonl", ".ndjson"):
            text = "[" + ",\n".join(filter(str.strip, text.split("\n"))) + "]"
    if re.search(r"<Declaration>|^\s*Ontology[(:]", text[:100_000], re.MULTILINE):
        raise InputError(
            f"{path} is OWL in a syntax that is not RDF (OWL/XML, functional or Manchester). "
            "Save it as RDF/XML or Turtle."
        )
    return text, syntax


def _check_entity_expansion(text: str, path: PathLike) -> None:
    """The XML parser expands entities without a limit."""
    sizes: dict[str, int] = {}

    def count_expanded_characters(fragment: str) -> int:
        return len(fragment) + sum(sizes.get(match[1], 0) for match in _XML_REFERENCE.finditer(fragment))

    limit = get_expansion_limit(len(text))
    for name, value in _XML_ENTITY.findall(text):
        sizes[name] = min(count_expanded_characters(value), limit)
    if sizes and count_expanded_characters(text) > limit:
        raise InputError(f"The XML entities of {path} expand to over {limit // 1000**2:,} MB. Remove them.")


def _check_triple_term_depth(text: str, path: PathLike) -> None:
    """The parser overflows its stack on deeply nested triple terms."""
    if "<<(" in text:
        steps = (1 if match[0] == "<<(" else -1 for match in re.finditer(r"<<\(|\)>>", text))
        if max(accumulate(steps)) > _MAX_TRIPLE_TERM_DEPTH:
            raise InputError(f"{path} nests triple terms over the limit of {_MAX_TRIPLE_TERM_DEPTH} levels.")


def _convert_to_ntriples(text: str, syntax: str, path: PathLike) -> tuple[bytes, dict[str, str]]:
    """Serialise the statements as canonical N-Triples, which Polars can split without a Python loop."""
    from pyoxigraph import DefaultGraph, RdfFormat, parse, serialize

    rdf_format = RdfFormat.from_extension(syntax) or RdfFormat.TURTLE
    triples: Iterable[Any]
    parser = parse(text, rdf_format, base_iri=BASE_IRI, lenient=True)
    try:
        if syntax in ("ttl", "rdf") or (syntax == "n3" and "{" not in text):
            triples = parser
        elif syntax == "n3":  # A formula is quoted, not asserted, and is parsed as a graph.
            quads = list(parser)
            formulas = {quad.graph_name for quad in quads} - {DefaultGraph()}
            triples = (
                quad.triple
                for quad in quads
                if formulas.isdisjoint((quad.graph_name, quad.subject, quad.object))
            )
        else:
            triples = (quad.triple for quad in parser)
        return serialize(triples, format=RdfFormat.N_TRIPLES) or b"", dict(parser.prefixes)
    except SyntaxError as error:
        if "remote context" in error.msg:
            raise InputError(
                f"{path} is JSON-LD with a remote @context, which is not downloaded. Paste the context into "
                "the file, or convert the file to N-Triples."
            ) from error
        location = f"{path}, line {error.lineno}" if error.lineno else path
        raise InputError(
            f"{location} is not valid RDF ({rdf_format.name}): {error.msg}. Correct or re-export it."
        ) from error


def _split_terms(ntriples: bytes, path: PathLike) -> pl.DataFrame:
    lines = pl.read_csv(b"line\n" + ntriples, separator="\0", quote_char=None, infer_schema=False)["line"]
    # An invalid IRI can contain spaces, so terms are split at the closing angle brackets.
    terms = lines.str.replace(r"^(_:\S+) ", "<$1> ").str.splitn("> ", 3).struct.unnest()
    head, relation, tail = terms
    if (is_broken := tail.is_null() | ~tail.str.ends_with(" .")).any():
        raise InputError(
            f"{path} is not valid RDF: an IRI has a line break or no closing '>', near "
            f"{lines.filter(is_broken)[0]!r:.200}. Correct it, or export the file again."
        )
    tail = tail.str.strip_suffix(" .")
    tail = tail.str.strip_prefix("<").str.strip_suffix(">").zip_with(tail.str.contains("^<[^<]"), tail)
    return pl.DataFrame(
        {"head": head.str.strip_prefix("<"), "relation": relation.str.strip_prefix("<"), "tail": tail}
    )


def _drop_triple_terms(statements: pl.DataFrame, path: PathLike) -> pl.DataFrame:
    """Drop the statements about statements of RDF 1.2: a quoted triple is neither a fact nor an entity."""
    has_triple_term = statements["tail"].str.starts_with("<<(")
    if not has_triple_term.any():
        return statements
    is_reifier = (pl.col("relation") == _REIFIES) & pl.col("head").str.starts_with("_:")
    reifiers = statements.filter(has_triple_term & is_reifier)["head"].implode()
    asserted = statements.filter(~has_triple_term, ~pl.any_horizontal(pl.col("head", "tail").is_in(reifiers)))
    logger.warning(
        "%s: skipped %s statements about quoted triples.", path, f"{statements.height - asserted.height:,}"
    )
    return asserted


def _report_invalid_terms(statements: pl.DataFrame, repaired_tag_count: int, path: PathLike) -> None:
    from pyoxigraph import Literal, NamedNode

    def is_valid_term(term: str, is_tag: bool) -> bool:
        try:
            Literal("", language=term) if is_tag else NamedNode(term)
        except ValueError:
            return False
        return True

    terms = pl.concat(statements.get_columns())
    is_literal = terms.str.starts_with('"')
    iris = terms.filter(~is_literal & ~terms.str.starts_with("_:") & ~terms.str.contains(_PLAIN_IRI))
    tags = pl.select(extract_language_tag(pl.lit(terms.filter(is_literal)))).to_series().drop_nulls()
    for values, kind, is_tag in ((iris, "IRIs", False), (tags, "language tags", True)):
        if invalid := [value for value in values.unique() if not is_valid_term(value, is_tag)]:
            logger.warning(
                "%s: %s %s are invalid, such as %r. They are read unchanged.",
                *(path, f"{len(invalid):,}", kind, min(invalid)),
            )
    if repaired_tag_count:
        logger.warning(
            "%s: %s language tags have '_', which is read as '-'.", path, f"{repaired_tag_count:,}"
        )


def _rename_blank_nodes(statements: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Number the anonymous nodes. The parser's random names would change the graph on every run."""
    nodes = pl.concat([statements["head"], statements["tail"]])
    random_names = nodes.filter(nodes.str.contains(r"^_:[0-9a-f]{24,32}$")).unique(maintain_order=True)
    if random_names.is_empty():
        return statements
    stem = "".join(filter(str.isalnum, path.name.partition(".")[0]))
    stable_names = f"_:{stem}_" + pl.int_range(len(random_names), eager=True).cast(pl.String)
    return statements.with_columns(pl.col("head", "tail").replace(random_names, stable_names))
