"""Extract the paragraphs of an HTML page, without its scripts, menus and other boilerplate.

Boilerplate is recognized by its markup, never by its length or wording, so a short page loses no sentence.
"""

import codecs
import re
from collections import Counter
from contextlib import suppress

from selectolax.lexbor import LexborHTMLParser, LexborNode

from kge_pyg.errors import InputError
from kge_pyg.files import decode_text
from relext.mentions.word_lists import make_word_set
from relext.readers.typography import is_footnote_mark, normalize_characters

MAX_HTML_DEPTH = 5000  # The time of HTML's parsing algorithm is quadratic in the depth.

_CHARSET = re.compile(rb"""<(?:meta|\?xml)[^<>]{0,200}?(?:charset|encoding)\s*=\s*["']?([\w.:-]+)""", re.I)
_CHARSET_PREFIX_BYTES = 4096
_TAG = re.compile(r"<(/?)([a-zA-Z][a-zA-Z0-9-]*+)(?:[\s/][^<>]*+)?>")
# In XHTML these can be empty, which HTML's syntax would extend to the end of the page.
_EMPTY_RAW_TEXT_ELEMENT = re.compile(r"<(?:iframe|script|style|textarea|title)\b[^<>]*/>", re.IGNORECASE)
_SELF_CLOSING_TAGS = make_word_set(
    "a area br col dd dt hr img input li link meta option p source td th tr wbr"
)
_NON_TEXT_TAGS = make_word_set(
    """annotation audio button canvas del head iframe noscript object rp rt script select style svg template
    textarea title video"""
)
_BOILERPLATE_TAGS = make_word_set("aside dialog footer header menu nav")
_BOILERPLATE_ROLES = make_word_set(
    "alertdialog banner complementary contentinfo dialog menu menubar navigation search toolbar"
)
_BOILERPLATE_NAME = re.compile(
    r"(?<![a-z])(?:(?:site|page|top|main|sub)?(?:nav|navbar|navigation|menu|footer)|(?:site|page).?header"
    r"|^header$|masthead|sidebar|breadcrumbs?|cookies?|consent|ads?|advert|advertisement|promo|newsletter"
    r"|share|social|related|comments|pagination|toc|navbox|editsection|sr-only)(?![a-z])"
)
_HIDDEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_HEADING_TAGS = make_word_set("h1 h2 h3 h4 h5 h6")
_BLOCK_TAGS = _HEADING_TAGS | make_word_set(
    """address article blockquote caption center dd details div dl dt fieldset figcaption figure form
    header hr legend li main ol p pre section summary table td th tr ul"""
)
_CONTENT_TAGS = _HEADING_TAGS | {"article", "th", "tr"}  # whatever their class or id
_MAIN_SELECTOR = "main:not([hidden]), [role=main]"
_BLANK_LINE = re.compile(r"\n\s*\n")
_WHITE_SPACE = re.compile(r"\s+")


def decode_html(content: bytes, source: str, encoding: str | None) -> str:
    """Decode a page by its declared character set, or else as any text file."""
    if declaration := _CHARSET.search(content, 0, _CHARSET_PREFIX_BYTES):
        with suppress(LookupError):
            declared = codecs.lookup(declaration[1].decode()).name
            if not declared.startswith("utf"):  # As in browsers, Latin-1 and ASCII mean Windows-1252.
                encoding = "cp1252" if declared in ("iso8859-1", "ascii") else declared
    return decode_text(content, source, encoding)


def extract_html_text(markup: str, source: str) -> str:
    """Return the content of a page, with a blank line between its paragraphs.

    >>> extract_html_text("<nav>Home</nav><h1>News</h1><p>Acme <b>bought</b> Beta.<script>x()</script>", "a")
    'News\\n\\nAcme bought Beta.'
    """
    _check_depth(markup, source)
    tree = LexborHTMLParser(_EMPTY_RAW_TEXT_ELEMENT.sub("", markup), scripting=True)
    tree.strip_tags(list(_NON_TEXT_TAGS), recursive=True)
    if tree.body is None:
        return ""
    main_elements = tree.body.css(_MAIN_SELECTOR)
    root = main_elements[0] if len(main_elements) == 1 and main_elements[0].text(strip=True) else tree.body
    return "\n\n".join(_TextCollector(root).collect_paragraphs())


def _check_depth(markup: str, source: str) -> None:
    open_counts, depth = Counter[str](), 0
    for match in _TAG.finditer(markup):
        tag, step = match[2].lower(), -1 if match[1] else 1
        is_empty = match[0].endswith("/>") and tag not in _BLOCK_TAGS
        if tag not in _SELF_CLOSING_TAGS and not is_empty and open_counts[tag] + step >= 0:
            open_counts[tag] += step
            if (depth := depth + step) > MAX_HTML_DEPTH:
                raise InputError(f"{source} nests elements over the limit of {MAX_HTML_DEPTH:,} levels.")


class _TextCollector:
    def __init__(self, root: LexborNode) -> None:
        self._root = root
        self._root_length = len(root.text(strip=True))
        self._paragraphs: list[str] = []
        self._segments: list[str] = []
        self._has_prose = False

    def collect_paragraphs(self) -> list[str]:
        # An entry is a node with the tags of its ancestors, or None for the end of a block.
        stack: list[tuple[LexborNode, frozenset[str]] | None] = [None, (self._root, frozenset())]
        while stack:
            if (entry := stack.pop()) is None:
                self._end_paragraph()
                continue
            node, ancestors = entry
            tag = node.tag or ""
            if node.is_text_node:
                self._add_text(node.text_content or "", ancestors)
            elif tag == "br":
                self._segments.append("\n")
            elif node.is_element_node:
                is_skipped = bool(ancestors) and self._is_skipped(node, tag, ancestors)
                if tag in _BLOCK_TAGS or tag in _BOILERPLATE_TAGS:
                    self._end_paragraph()
                    stack.append(None)
                if not is_skipped:
                    is_anchor = tag == "a" and "href" not in node.attributes
                    path = ancestors if is_anchor or tag in ancestors else ancestors | {tag}
                    stack += [(child, path) for child in reversed(list(node.iter(include_text=True)))]
        return self._paragraphs

    def _add_text(self, text: str, ancestors: frozenset[str]) -> None:
        self._segments.append(text if "pre" in ancestors else _WHITE_SPACE.sub(" ", text))
        if "a" not in ancestors or not _HEADING_TAGS.isdisjoint(ancestors):
            self._has_prose = self._has_prose or any(map(str.isalnum, text))

    def _end_paragraph(self) -> None:
        """A block of nothing but links is a menu."""
        if self._has_prose:
            for paragraph in _BLANK_LINE.split(normalize_characters("".join(self._segments))):
                if lines := [" ".join(words) for line in paragraph.split("\n") if (words := line.split())]:
                    self._paragraphs.append("\n".join(lines))
        self._segments, self._has_prose = [], False

    def _is_skipped(self, node: LexborNode, tag: str, ancestors: frozenset[str]) -> bool:
        attributes = node.attributes
        if tag == "sup":
            is_link = "a" in ancestors or node.css_first("a[href]") is not None
            return is_link or is_footnote_mark(node.text(), "".join(self._segments[-3:]))
        if "hidden" in attributes or _HIDDEN_STYLE.search(attributes.get("style") or ""):
            return attributes.get("hidden") != "until-found"
        if tag == "a" and (attributes.get("href") or "").startswith("#"):  # as a footnote's backlink
            return not any(map(str.isalnum, node.text()))
        if tag in _CONTENT_TAGS:
            return False
        if tag == "header" and not ancestors.isdisjoint(("article", "main", "section")):
            return False  # It holds the title of the content.
        if tag in _BOILERPLATE_TAGS or attributes.get("role") in _BOILERPLATE_ROLES:
            # An unclosed tag would otherwise hide the whole page.
            return len(node.text(strip=True)) < self._root_length
        # The id of a section or a heading is usually derived from its title.
        has_title_id = tag == "section" or not _HEADING_TAGS.isdisjoint(ancestors)
        names = f"{attributes.get('class') or ''} {'' if has_title_id else attributes.get('id') or ''}"
        matches = [(name, _BOILERPLATE_NAME.search(name)) for name in names.lower().split()]
        if not any(match for _, match in matches) or node.css_first("main, h1"):
            return False
        # A name such as "has-sidebar" is that of the content's container.
        is_exact = any(match and match[0] == name for name, match in matches)
        return len(node.text(strip=True)) < self._root_length * (1 if is_exact else 0.5)
