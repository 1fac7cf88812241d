import io
import sys
import zipfile
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kge_pyg.errors import InputError
from relext import Corpus
from relext.readers import documents
from relext.readers.typography import LineJoiner
from relext.readers.web_page import extract_html_text

WORD_NAMESPACE = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
POSITIONS = st.tuples(
    st.sampled_from(range(100, 400, 40)), st.sampled_from(range(300, 400, 12)), st.integers(6, 20)
)
IMAGE = b"q 600 0 0 800 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"


def format_lines(lines, x=72, y=700, size=10):
    """Return the PDF operators that draw `lines` downward from (`x`, `y`)."""
    shown = " T* ".join(f"({line}) Tj" for line in lines)
    return f"BT /F {size} Tf {1.2 * size} TL {x} {y} Td {shown} ET\n".encode("cp1252")


def build_pdf(*pages, trailer=b""):
    """Return a PDF in Courier, with the content stream of each page. Readers rebuild its missing index."""
    references = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{references}] /Count {len(pages)} /MediaBox [0 0 600 800] >>".encode(),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Courier /Encoding /WinAnsiEncoding >>",
    ]
    for stream in map(zlib.compress, pages):
        objects += [
            b"<< /Type /Page /Parent 2 0 R /Resources << /Font << /F 3 0 R >> >> /Contents %d 0 R >>"
            % (len(objects) + 2),
            b"<< /Filter /FlateDecode /Length %d >>\nstream\n%b\nendstream" % (len(stream), stream),
        ]
    body = b"".join(b"%d 0 obj\n%b\nendobj\n" % item for item in enumerate(objects, start=1))
    return b"%%PDF-1.4\n%btrailer\n<< /Root 1 0 R %b >>\n%%%%EOF" % (body, trailer)


def build_docx(body, **parts):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "word/document.xml", f"<w:document {WORD_NAMESPACE}><w:body>{body}</w:body></w:document>"
        )
        for name, part in parts.items():
            archive.writestr(f"word/{name}.xml", part)
    return content.getvalue()


def format_run(text):
    return f"<w:r><w:t>{text}</w:t></w:r>"


@pytest.fixture
def read_paragraphs(tmp_path):
    def read_paragraphs(name, content, **options):
        (tmp_path / name).write_bytes(content)
        (document,) = Corpus(tmp_path / name, **options)
        return document.text.split("\n\n")

    return read_paragraphs


@pytest.mark.parametrize(
    "boilerplate",
    [
        "<script>document.write('<p>Menu text.')</script><style>p { color: red }</style><!-- Menu text. -->",
        "<nav>Menu text.</nav><aside><p>Menu text.</aside><footer>Menu text.</footer>",
        "<header><h1>Menu text</h1></header><noscript><p>Menu text.</p></noscript>",
        "<div role=navigation>Menu text.</div><p hidden>Menu text.<p style='display: none'>Menu text.</p>",
        "<div id=menu>Menu text that is much longer than the content of the page is.</div>",
        "<div class='gdpr cookie-banner'>Menu.</div><select><option>Menu text</select>",
        "<ul><li><a href=/>Home</a><li><a href=/a>Berlin</a> | <a href=/b>Germany</a></ul>",
    ],
)
def test_html_boilerplate_is_removed(boilerplate):
    markup = f"<title>Site</title><body>{boilerplate}<p><a href=/a>Acme</a> bought <a href=/j>Juno</a>.</p>"
    assert extract_html_text(markup, "page") == "Acme bought Juno."


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<div class=has-sidebar><p>A bought B.</p></div><p>End", ["A bought B.", "End"]),
        ("<title/><script src='a.js'/><p>A bought B.", ["A bought B."]),
        pytest.param("<script>" + "if(i<n&&n>0);" * 6000 + "</script>A", ["A"], id="comparisons in a script"),
        ("<table><tr class=header><th>Firm</table><p>Note.<a href=#back>↩</a>", ["Firm", "Note."]),
        ("<header><p>A bought B.", ["A bought B."]),
        ("<p>Teaser.<main><header><h1>Title</h1></header><p>Text.</main>", ["Title", "Text."]),
        (
            "<section id=cookies><p>A bought B.</section><p>More text follows.",
            ["A bought B.", "More text follows."],
        ),
        ("<table><tr><td>Acme<td>Leeds</table>One<br><br>Two", ["Acme", "Leeds", "One", "Two"]),
        ("<p>AT&amp;T&nbsp;b<i>ou</i>ght\n  Ju&shy;no <del>Beta</del>", ["AT&T bought Juno"]),
        (
            "<p>malaria<sup>4,5</sup> and Leeds<sup><a href=#n>a</a></sup>, 5 m<sup>2</sup>",
            ["malaria and Leeds, 5 m2"],
        ),
    ],
)
def test_html_content_is_kept(markup, expected):
    assert extract_html_text(markup, "page").split("\n\n") == expected


def test_html_encoding_is_declared_or_given(read_paragraphs):
    text = "“Zürich”"
    assert read_paragraphs("a.htm", f'<meta charset="ISO-8859-1"><p>{text}'.encode("cp1252")) == [text]
    assert read_paragraphs("b.html", f'<meta charset="ISO-8859-1"><p>{text}'.encode()) == [text]
    assert read_paragraphs("c.html", f"<p>{text}".encode("utf-16")) == [text]
    assert read_paragraphs("d.html", f"<p>{text}".encode("cp1252"), encoding="cp1252") == [text]


def test_docx_has_current_text_and_tables_but_no_header(read_paragraphs):
    deletion = "<w:del><w:r><w:delText>Beta</w:delText></w:r></w:del>"
    body = (
        f"<w:p>{format_run('Acme bou')}<w:r><w:softHyphen/></w:r>{format_run('ght ')}{deletion}"
        f"<w:ins>{format_run('&lt;Juno&gt;.')}</w:ins></w:p>"
        f"<w:tbl><w:tr><w:tc><w:p>{format_run('Leeds')}</w:p></w:tc></w:tr></w:tbl>"
    )
    content = build_docx(body, header1=f"<w:hdr {WORD_NAMESPACE}><w:p>{format_run('Draft')}</w:p></w:hdr>")
    assert read_paragraphs("a.docx", content) == ["Acme bought <Juno>.", "Leeds"]


def test_pdf_paragraph_continues_over_columns_and_pages(tmp_path):
    def format_margins(number, section):
        header = format_lines(["Helix sued Globex."], y=740) + format_lines([section], x=400, y=740)
        return header + format_lines([f"Page {number} of 2"], y=90)

    first_page = (
        format_lines(["Annual Report"], size=14, y=715)
        + format_lines(["The well-known firm of Ada", "Lund bought a small manu-"], y=690)
        + format_lines(["facturer that was long-", "established in the town New"], x=320, y=690)
        + format_lines(["A footnote."], y=130, size=8)
    )
    second_page = format_lines(["York. It is based in Leeds,", "England.", "", "Acme sued Dynamo."])
    path = tmp_path / "report.pdf"
    path.write_bytes(
        build_pdf(format_margins(1, "News") + first_page, second_page + format_margins(2, "Law"))
    )
    (document,) = Corpus(path)
    assert document.text.split("\n\n") == [
        "Annual Report",
        "A footnote.",
        "The well-known firm of Ada Lund bought a small manufacturer that was long-established in the town "
        "New York. It is based in Leeds, England.",
        "Acme sued Dynamo.",
    ]
    assert document.metadata.page_starts == (0, document.text.index("York"))


@pytest.mark.parametrize(
    "extra",
    [
        format_lines(["Acme Corporation, internal"], y=760) + format_lines(["- 1 -"], y=60),
        format_lines(["Printed from the web."], y=20, size=8),
        b"/Artifact BMC " + format_lines(["Helix sued Globex."], y=400) + b"EMC",
        b"q 0.7 0.7 -0.7 0.7 0 0 cm " + format_lines(["DRAFT"], x=400, y=0, size=40) + b"Q",
        format_lines(["12"], x=72 + 6 * 17, y=704, size=6),
    ],
    ids=["header", "small print", "artifact", "watermark", "footnote mark"],
)
def test_single_pdf_page_loses_only_its_boilerplate(read_paragraphs, extra):
    assert read_paragraphs("a.pdf", build_pdf(format_lines(["Acme bought Juno."]) + extra)) == [
        "Acme bought Juno."
    ]


def test_title_of_single_pdf_page_is_kept(read_paragraphs):
    content = format_lines(["Acme", "", "It bought Juno."], y=735)
    assert read_paragraphs("a.pdf", build_pdf(content)) == ["Acme", "It bought Juno."]


def test_pdf_columns_that_are_drawn_by_rows_are_separated(read_paragraphs):
    rows = [("Acme bought the firm of", "Helix is now based in the"), ("Juno in Leeds.", "city of Paris.")]
    content = b"".join(
        format_lines([text], x=x, y=700 - 12 * index)
        for index, row in enumerate(rows)
        for text, x in zip(row, (72, 320), strict=True)
    )
    assert read_paragraphs("a.pdf", build_pdf(content)) == [
        " ".join(column) for column in zip(*rows, strict=True)
    ]


def test_rotated_pdf_page_is_read(read_paragraphs):
    content = b"0 1 -1 0 600 0 cm " + format_lines(["Acme bought the firm", "Juno."], y=400)
    assert read_paragraphs("a.pdf", build_pdf(content)) == ["Acme bought the firm Juno."]


@pytest.mark.parametrize(
    ("line", "next_line", "expected"),
    [
        ("in Liver-", "pool", "in Liverpool"),
        ("of nephrotox-", "icity", "of nephrotoxicity"),
        ("a drug-", "induced rash", "a drug-induced rash"),
        ("a London-", "based firm", "a London-based firm"),
        ("Jean-", "Paul", "Jean-Paul"),
        ("IL-", "6", "IL-6"),
        ("pre-", "and postwar", "pre- and postwar"),
        ("Zorg-", "blat", "Zorg-blat"),
        ("Vex-", "Corp", "VexCorp"),
        ("1914–", "1918", "1914–1918"),
        ("a dash -", "then", "a dash - then"),
    ],
)
def test_line_end_hyphen_is_removed_only_inside_a_word(line, next_line, expected):
    context = ["The company was estab-", "lished by Zorg-blat and VexCorp in the north of the country."]
    assert LineJoiner([context, [line, next_line]]).end_line(line, next_line) + next_line == expected


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(POSITIONS, max_size=8, unique_by=lambda position: position[:2]))
def test_pdf_layout_keeps_every_word_of_the_body(tmp_path_factory, positions):
    words = [f"w{chr(97 + index)}x" for index in range(len(positions))]
    content = b"".join(
        format_lines([word], *position) for word, position in zip(words, positions, strict=True)
    )
    path = tmp_path_factory.mktemp("pdf") / "a.pdf"
    path.write_bytes(build_pdf(format_lines(["Start."]), content))
    (document,) = Corpus(path)
    assert all(document.text.count(word) == 1 for word in words)


@pytest.mark.parametrize(
    ("name", "make_content", "message"),
    [
        ("scan.pdf", lambda: build_pdf(IMAGE, IMAGE + format_lines(["Scanned copy"])), "is a scanned PDF"),
        (
            "locked.pdf",
            lambda: build_pdf(b"", trailer=b"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O (o) /U (u) >>"),
            "is an encrypted PDF",
        ),
        ("blank.pdf", lambda: build_pdf(b""), "holds no text"),
        ("page.pdf", lambda: b"<html>Not found", "is corrupt or is not a PDF"),
        ("large.pdf", lambda: build_pdf(b" " * 65_000_000), "expands to over 64 MB"),
        ("large.docx", lambda: build_docx(" " * 65_000_000), "expands to over 64 MB"),
        ("locked.docx", lambda: b"\xd0\xcf\x11\xe0" + bytes(100), "is encrypted"),
        ("cut.docx", lambda: build_docx("<w:p>"), "is corrupt"),
        ("deep.html", lambda: b"<div></span>" * 6000, "nests elements over the limit"),
    ],
)
def test_unreadable_file_is_reported_by_name(read_paragraphs, name, make_content, message):
    with pytest.raises(InputError, match=f"{name} {message}"):
        read_paragraphs(name, make_content())


def test_scanned_pages_are_reported_and_the_others_read(read_paragraphs, caplog):
    assert read_paragraphs("a.pdf", build_pdf(IMAGE, format_lines(["Acme bought Juno."]))) == [
        "Acme bought Juno."
    ]
    assert "1 of the 2 pages of" in caplog.text and "a.pdf (1)" in caplog.text


def test_length_limit_applies_to_every_format(read_paragraphs, monkeypatch):
    monkeypatch.setattr(documents, "MAX_DOCUMENT_LENGTH", 5)
    text = "Acme bought Juno."
    contents = {"a.html": text.encode(), "a.pdf": build_pdf(format_lines([text]))}
    for name, content in (contents | {"a.docx": build_docx(f"<w:p>{format_run(text)}</w:p>")}).items():
        with pytest.raises(InputError, match="over the limit of 5 characters"):
            read_paragraphs(name, content)


def test_missing_extra_gives_the_install_command(read_paragraphs, monkeypatch):
    monkeypatch.delitem(sys.modules, "relext.readers.pdf", raising=False)
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(
        InputError, match=r"a\.pdf requires the package pypdfium2.*pip install '\.\[documents\]'"
    ):
        read_paragraphs("a.pdf", build_pdf(b""))


def test_evidence_names_the_file_and_page(extractor, tmp_path):
    (tmp_path / "a.pdf").write_bytes(
        build_pdf(b"", format_lines(["It rained."]), format_lines(["Initech bought Juno."]))
    )
    (tmp_path / "b.html").write_text("<p>Initech bought Juno.")
    (evidence,) = extractor.extract(tmp_path)["evidence"]
    assert {(Path(item["doc"]).name, item["page"]) for item in evidence} == {("a.pdf", 3), ("b.html", None)}
