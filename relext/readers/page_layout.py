"""Turn the positioned lines of pages into paragraphs, without running headers, footers and page numbers.

Lines are taken in the order of the file, which word processors and browsers make the reading order.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from itertools import chain, groupby, pairwise
from statistics import median
from typing import NamedTuple

from relext.readers.typography import LineJoiner, normalize_characters

_SENTENCE_END = re.compile(r"[.!?。！？][\"'”’»)]?$")
_BULLET = re.compile(r"[•◦▪■●○‣·\ue000-\uf8ff]\s*")
_PAGE_NUMBER = re.compile(
    r"\W*(page|seite|página|p\.)?\s*(\d{1,4}|[ivx]{1,6})(\s*(of|von|de|/)\s*\d+)?\W*", re.I
)
_OUTER_NUMBER = re.compile(r"^\d{1,4}(?= )|(?<= )\d{1,4}$")
_DEFAULT_LEADING = 1.2
_LEADING_TOLERANCE = 1.2
_SIZE_TOLERANCE = 0.08
_MAX_MARGIN_ROWS = 3
_MAX_OPEN_BLOCKS = 12
_MAX_CELL_WIDTH = 120  # points
# The distance in points from the page's edge within which a line can be marginal if it:
_REPEATED_MARGIN = 170  # repeats, or is a page number
_FRAGMENT_MARGIN = 75  # is not a sentence
_SMALL_PRINT_MARGIN = 45  # is smaller than the body


class Line(NamedTuple):
    """Lengths are in points, and `baseline` increases down the page. `size` is the font size."""

    text: str
    page_index: int
    left: float
    right: float
    baseline: float
    size: float
    is_artifact: bool = False

    @property
    def ends_sentence(self) -> bool:
        return _SENTENCE_END.search(self.text[-2:]) is not None


class Page(NamedTuple):
    lines: list[Line]
    top: float
    bottom: float

    def get_margin(self, line: Line) -> float:
        """Return the distance of `line` from the top or the bottom, whichever is nearer."""
        return min(line.baseline - self.top, self.bottom - line.baseline)


class _BodyStyle(NamedTuple):
    """The font size of most text, the width of its full lines, and its line spacing in font sizes."""

    size: float
    width: float
    leading: float

    def is_next_line(self, line: Line, below: Line) -> bool:
        return below.baseline - line.baseline > 0.5 * line.size and not self.has_gap(line, below)

    def has_gap(self, line: Line, other: Line) -> bool:
        """Whether the vertical distance of two lines exceeds that within a paragraph."""
        line_spacing = self.leading * min(line.size, other.size)
        return abs(other.baseline - line.baseline) > _LEADING_TOLERANCE * line_spacing


def assemble_text(pages: list[Page]) -> tuple[str, tuple[int, ...]]:
    """Return the paragraphs, separated by blank lines, and the offset at which each page starts."""
    if not all(line.is_artifact for page in pages for line in page.lines):
        pages = [page._replace(lines=[line for line in page.lines if not line.is_artifact]) for page in pages]
    if not any(page.lines for page in pages):
        return "", ()
    style = _measure_style(pages)
    paragraphs: list[list[Line]] = []
    for lines in _remove_margins(pages, style):
        for block in _group_blocks(lines, style):
            first, *others = _split_block(block, style)
            _append_paragraph(paragraphs, first, style)
            paragraphs += others
    return _join_paragraphs(paragraphs, len(pages))


def _measure_style(pages: list[Page]) -> _BodyStyle:
    lines = [line for page in pages for line in page.lines]
    inner_lines = [line for page in pages for line in page.lines if page.get_margin(line) > _FRAGMENT_MARGIN]
    lengths = Counter[float]()
    for line in inner_lines or lines:
        lengths[round(line.size, 1) or line.size] += len(line.text)
    size = lengths.most_common(1)[0][0]
    leadings = [
        leading
        for line, below in pairwise(lines)
        if _has_size(line, size) and _has_size(below, size) and _overlaps(line, below)
        if not line.ends_sentence and below.text[0].islower()
        if 0.5 < (leading := (below.baseline - line.baseline) / size) < 3
    ]
    widths = [line.right - line.left for line in lines if _has_size(line, size) and not line.ends_sentence]
    return _BodyStyle(size, median(widths or [0]), median(leadings or [_DEFAULT_LEADING]))


def _has_size(line: Line, size: float, tolerance: float = _SIZE_TOLERANCE) -> bool:
    return abs(line.size - size) <= tolerance * size


def _overlaps(line: Line, other: Line) -> bool:
    return line.left < other.right and other.left < line.right


def _remove_margins(pages: list[Page], style: _BodyStyle) -> Iterator[list[Line]]:
    """Yield the lines of each page, without the rows at its top and bottom that are headers or footers."""
    rows_by_page = [_group_rows(page.lines) for page in pages]
    repeated_lines = _find_repeated_lines(rows_by_page)
    # A single page has no repetition. A footer shows that its first line is a header rather than a title.
    last_lines = [row[0] for row in rows_by_page[0][-2:]] if len(pages) == 1 else []
    is_single_page_with_footer = (
        len(last_lines) == 2
        and style.has_gap(*last_lines)
        and pages[0].bottom - last_lines[1].baseline < _FRAGMENT_MARGIN
    )

    def is_marginal(line: Line, page: Page, is_isolated: bool, is_outermost: bool) -> bool:
        distance = page.get_margin(line)
        is_small = line.size < (1 - _SIZE_TOLERANCE) * style.size
        if distance > _REPEATED_MARGIN or not (is_isolated or is_small):
            return False
        if line in repeated_lines or _PAGE_NUMBER.fullmatch(line.text):
            return True
        if is_small and distance < _SMALL_PRINT_MARGIN:
            return True
        if distance > _FRAGMENT_MARGIN or line.ends_sentence or not (is_isolated and is_outermost):
            return False
        return is_small or (is_single_page_with_footer and _has_size(line, style.size))

    for page, rows in zip(pages, rows_by_page, strict=True):
        marginal_lines: set[Line] = set()
        for edge in (rows[: _MAX_MARGIN_ROWS + 1], rows[::-1][: _MAX_MARGIN_ROWS + 1]):
            has_gap = [style.has_gap(row[0], inner_row[0]) for row, inner_row in pairwise(edge)]
            for index, (row, inner_row) in enumerate(pairwise(edge)):
                # The rows of a header are separate from the body together.
                is_isolated = has_gap[index] or (any(has_gap[index:]) and inner_row[0] in repeated_lines)
                if not any(is_marginal(line, page, is_isolated, index == 0) for line in row):
                    break
                marginal_lines.update(row)
        yield [line for line in page.lines if line not in marginal_lines]


def _group_rows(lines: list[Line]) -> list[list[Line]]:
    """Return the lines that share a baseline, from the top of the page down."""
    ordered_lines = sorted(lines, key=lambda line: line.baseline)
    return [list(row) for _, row in groupby(ordered_lines, lambda line: round(line.baseline))]


def _find_repeated_lines(rows_by_page: list[list[list[Line]]]) -> set[Line]:
    """Return the lines in the outer rows of a page that another page has too."""
    groups: dict[Hashable, list[Line]] = defaultdict(list)
    for rows in rows_by_page:
        for line in chain(*rows[:_MAX_MARGIN_ROWS], *rows[-_MAX_MARGIN_ROWS:]):
            for key in _list_repetition_keys(line):
                groups[key].append(line)
    return {
        line for lines in groups.values() if lines[0].page_index != lines[-1].page_index for line in lines
    }


def _list_repetition_keys(line: Line) -> list[Hashable]:
    """A header repeats its position, and its text apart from numbers, or a number that counts the pages."""
    position = round(line.baseline)
    offsets = [int(number) - line.page_index for number in _OUTER_NUMBER.findall(line.text)]
    return [(position, round(line.size), key) for key in (re.sub(r"\d+", "0", line.text), *offsets)]


def _group_blocks(lines: list[Line], style: _BodyStyle) -> list[list[Line]]:
    """Group the lines that stand directly below each other, which separates columns and table cells."""
    blocks: list[list[Line]] = []
    for line in lines:
        for block in reversed(blocks[-_MAX_OPEN_BLOCKS:]):
            last = block[-1]
            is_similar = _has_size(line, last.size, 2 * _SIZE_TOLERANCE)
            if is_similar and _overlaps(last, line) and style.is_next_line(last, line):
                block.append(line)
                break
        else:
            blocks.append([line])
    return [block for block in blocks if any(any(map(str.isalnum, line.text)) for line in block)]


def _split_block(block: list[Line], style: _BodyStyle) -> list[list[Line]]:
    """Split at list items, and after each line that had room for the first word of the next."""
    right = max(line.right for line in block)
    is_table_column = right - min(line.left for line in block) < min(0.7 * style.width, _MAX_CELL_WIDTH)
    paragraphs = [[block[0]]]
    for line, below in pairwise(block):
        word_length = len(below.text.split()[0]) + 2
        word_width = 1.3 * (below.right - below.left) * word_length / len(below.text)
        is_short = line.right + word_width < right or is_table_column
        is_indented = line.ends_sentence and below.left > line.left + 0.5 * line.size
        if _BULLET.match(below.text) or ((is_short or is_indented) and not _is_mid_sentence(line, below)):
            paragraphs.append([])
        paragraphs[-1].append(below)
    return paragraphs


def _is_mid_sentence(line: Line, below: Line) -> bool:
    """Whether the words show that a sentence continues, whatever the layout."""
    last_word = line.text.rpartition(" ")[2]
    is_open = last_word.endswith((",", "-")) or (
        last_word.isalpha() and last_word.islower() and len(last_word) < 4
    )
    return is_open or (below.text[0].islower() and not line.ends_sentence)


def _append_paragraph(paragraphs: list[list[Line]], lines: list[Line], style: _BodyStyle) -> None:
    """Append `lines` as a paragraph, or as the rest of one in the previous column or page."""
    first = lines[0]
    for index in reversed(range(max(len(paragraphs) - _MAX_OPEN_BLOCKS, 0), len(paragraphs))):
        last = paragraphs[index][-1]
        if not _has_size(first, last.size):
            continue  # a footnote or a caption
        is_new_column = first.page_index > last.page_index or first.baseline < last.baseline + 0.5 * last.size
        is_full = last.right - last.left > 0.8 * style.width
        is_continued = _is_mid_sentence(last, first) or (is_new_column and is_full)
        # The notes are moved before the paragraph, which must not change the order of the pages.
        page_index = paragraphs[index][0].page_index
        notes = [note[-1] for note in paragraphs[index + 1 :]]
        can_move = all(is_new_column and x.page_index == page_index and x.size < last.size for x in notes)
        if is_continued and can_move and not _BULLET.match(first.text):
            previous_lines = paragraphs.pop(index)
            previous_lines += lines
            lines = previous_lines
        break
    paragraphs.append(lines)


def _join_paragraphs(paragraphs: list[list[Line]], page_count: int) -> tuple[str, tuple[int, ...]]:
    joiner = LineJoiner([[line.text for line in lines] for lines in paragraphs])
    segments: list[str] = []
    page_starts: list[int] = []
    length = 0
    for lines in paragraphs:
        texts = [joiner.end_line(line.text, below.text) for line, below in pairwise(lines)]
        texts.append(f"{lines[-1].text}\n\n")
        if bullet := _BULLET.match(texts[0]):
            texts[0] = texts[0][bullet.end() :]
        for line, text in zip(lines, texts, strict=True):
            page_starts += [length] * (line.page_index + 1 - len(page_starts))
            segments.append(normalize_characters(text))
            length += len(segments[-1])
    return "".join(segments).rstrip(), (*page_starts, *[length] * (page_count - len(page_starts)))
