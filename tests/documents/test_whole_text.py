"""The text that makeway takes from a document has every part that a person would see."""

import base64
import io
import zipfile
from email.message import EmailMessage

import docx
import pytest
from PIL import Image

from makeway.documents.read import pages_of
from makeway.jobs.store.jobs import JobStore
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import why_unreadable
from makeway.tables.read import read_table
from tests.support.jobs import running
from tests.support.quoting import QuotingModel, extracted, first
from tests.support.tables import pdf, pdf_of, read, saved

W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
RELATION = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def text_of(path):
    return read(path, "{text}")[0][1][1]


def paged_pdf(pages, widgets=()):
    """Return a PDF of `pages`, each a list of lines, with the form `widgets` on the first page."""
    fields = b" ".join(b"%d 0 R" % (3 + 2 * len(pages) + at) for at in range(len(widgets)))
    kids = b" ".join(b"%d 0 R" % (3 + 2 * at) for at in range(len(pages)))
    font = b"<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    form = b"/AcroForm<</Fields[%b]/DR%b/DA(/F 12 Tf 0 g)>>" % (fields, font) if widgets else b""
    objects = [
        b"<</Type/Catalog/Pages 2 0 R%b>>" % form,
        b"<</Type/Pages/Kids[%b]/Count %d>>" % (kids, len(pages)),
    ]
    for at, lines in enumerate(pages):
        stream = "".join(
            f"BT /F 12 Tf 40 {260 - 40 * n} Td ({x}) Tj ET\n" for n, x in enumerate(lines)
        ).encode()
        page = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 400 300]"
        page += b"/Contents %d 0 R/Resources%b/Annots[%b]>>"
        objects.append(page % (4 + 2 * at, font, b"" if at else fields))
        objects.append(b"<</Length %d>>stream\n%b\nendstream" % (len(stream), stream))
    return pdf_of([*objects, *(b"<</Type/Annot/F 4%b>>" % each for each in widgets)])


def test_a_forms_values_stand_next_to_their_captions(tmp_path):
    widgets = [
        b"/Subtype/Widget/FT/Tx/T(b)/V(Ann Lee)/Rect[100 255 300 275]",
        b"/Subtype/Widget/FT/Tx/T(a)/V(Mill Road 4)/Rect[40 197 300 215]",
        b"/Subtype/Widget/FT/Btn/T(c)/V/Yes/AS/Yes/AP<</N<</Yes 4 0 R>>>>/Rect[22 178 34 190]",
        b"/Subtype/Widget/FT/Ch/Ff 131072/T(d)/Opt[[(1)(Red)][(2)(Blue)]]/V(2)"
        b"/Rect[100 135 200 155]",
        b"/Subtype/FreeText/Contents(Typed on)/Rect[100 95 200 115]",
        b"/Subtype/Widget/FT/Tx/T(remark)/V(Alone)/Rect[100 5 200 25]",
        b"/Subtype/Widget/FT/Tx/T(empty)/Rect[200 5 300 25]",
    ]
    form = paged_pdf([["Name:", "Street", "Urgent", "Colour:", "Signed:"]], widgets)
    assert text_of(saved(tmp_path, "a.pdf", form)).split("\n") == [
        *("Name: Ann Lee", "Street Mill Road 4", "[x] Urgent", "Colour: Blue"),
        *("Signed: Typed on", "remark: Alone"),
    ]


def test_a_forms_values_are_drawn(tmp_path):
    form = paged_pdf([[]], [b"/Subtype/Widget/FT/Tx/T(a)/V(Ann Lee)/Rect[100 255 300 275]"])
    (page,), _ = pages_of(
        saved(tmp_path, "a.pdf", form), only_scans=False, most_pages=1, most_bytes=10**6
    )
    darkest, _ = Image.open(io.BytesIO(base64.b64decode(page))).convert("L").getextrema()
    assert darkest < 80


def test_words_that_a_line_breaks_are_joined(tmp_path):
    lines = ["A third-party agree-", "ment with a third-", "party in Baden-", "Baden."]
    joined = "A third-party agreement with a third-party in Baden-Baden."
    assert text_of(saved(tmp_path, "a.pdf", paged_pdf([lines]))) == joined


def test_an_extraction_names_the_page_and_the_pages_that_it_could_not_read(tmp_path):
    saved(tmp_path, "a.pdf", paged_pdf([[], ["Terms"], ["Signed by Ann"], []]))
    saved(tmp_path, "b.pdf", pdf("Signed by Bo"))
    saved(tmp_path, "c.txt", "Signed by Cy")
    saved(tmp_path, "d.txt", "\f\fSigned by Di")
    store, model = (
        JobStore(tmp_path / "home"),
        QuotingModel(lambda t: {"who": first(r"by (\w+)", t)}),
    )
    with running(store, model):
        table = read_table(tmp_path, {"text"}, ReadOptions())
        rows = extracted(store, model, table, schema={"properties": {"who": {"type": "string"}}})
    assert [(row["who"], row["who_page"]) for row in rows] == [
        ("Ann", 3),
        ("Bo", 1),
        ("Cy", None),
        ("Di", 3),
    ]
    assert rows[0]["notes"].endswith("may be scans: 1, 4.")


def paragraph(text, properties="", more=""):
    run = f'<w:r><w:t xml:space="preserve">{text}</w:t>{more}</w:r>'
    return f"<w:p><w:pPr>{properties}</w:pPr>{run}</w:p>"


def word_file(path, body, document=None, styles="", **parts):
    (document or docx.Document()).save(path)
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name).decode("latin-1") for name in archive.namelist()}

    def insert(name, before, text):
        files[name] = files[name].replace(before, text + before, 1)

    insert("word/document.xml", "<w:sectPr", body)
    insert("word/styles.xml", "</w:styles>", styles)
    for kind, content in parts.items():
        if f"word/{kind}.xml" not in files:
            link = f'<Relationship Id="{kind}" Type="{RELATION}/{kind}" Target="{kind}.xml"/>'
            insert("word/_rels/document.xml.rels", "</Relationships>", link)
        files[f"word/{kind}.xml"] = f"<w:{kind} {W}>{content}</w:{kind}>"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content.encode("latin-1"))
    return path


def test_a_word_files_margins_boxes_and_notes_are_read_once(tmp_path):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Top"
    document.sections[0].footer.paragraphs[0].text = "Bottom"
    box = f"<w:txbxContent>{paragraph('Boxed')}</w:txbxContent>"
    both = f"<mc:AlternateContent><mc:Choice>{box}</mc:Choice>"
    both += f"<mc:Fallback>{box}</mc:Fallback></mc:AlternateContent>"
    marks = '<w:footnoteReference w:id="7"/><w:endnoteReference w:id="7"/>'
    tabs = '<w:tabs><w:tab w:val="left" w:pos="1"/></w:tabs>'
    body = paragraph("Body", tabs, both + marks) + paragraph(
        "Tick ", more="<w:checkBox><w:checked/></w:checkBox>"
    )
    notes = {
        f"{kind}s": f'<w:{kind} w:id="0">{paragraph("Rule")}</w:{kind}>'
        f'<w:{kind} w:id="7">{paragraph(kind)}</w:{kind}>'
        for kind in ("footnote", "endnote")
    }
    assert text_of(word_file(tmp_path / "a.docx", body, document, **notes)).split("\n") == [
        *(
            "Top",
            "Body[1][end 1]",
            "Boxed",
            "Tick [x] ",
            "[1] footnote",
            "[end 1] endnote",
            "Bottom",
        )
    ]


def test_a_word_files_paragraphs_have_the_numbers_that_word_shows(tmp_path):
    levels = [
        ("upperRoman", "Article %1.", ""),
        ("decimal", "%1.%2", "<w:isLgl/>"),
        ("lowerLetter", "(%3)", ""),
        ("bullet", "o", ""),
    ]
    numbering = "".join(
        f'<w:lvl w:ilvl="{at}"><w:start w:val="1"/>'
        f'<w:numFmt w:val="{form}"/>{more}<w:lvlText w:val="{text}"/></w:lvl>'
        for at, (form, text, more) in enumerate(levels)
    )
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="9"/></w:lvlOverride>'
    numbering = f'<w:abstractNum w:abstractNumId="0">{numbering}</w:abstractNum>' + "".join(
        f'<w:num w:numId="{n}"><w:abstractNumId w:val="0"/>{own}</w:num>'
        for n, own in ((1, ""), (2, restart))
    )

    def listed(depth, list_id=1):
        return f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{list_id}"/></w:numPr>'

    styles = f'<w:style w:styleId="Base"><w:pPr>{listed(0)}</w:pPr></w:style>'
    styles += '<w:style w:styleId="Own"><w:basedOn w:val="Base"/></w:style>'
    styled = '<w:pStyle w:val="Own"/>'
    kinds = [
        *map(listed, (0, 1, 2, 2, 3, 1, 2)),
        styled,
        listed(1),
        styled + listed(0, 0),
        listed(0, 2),
        listed(0, 2),
    ]
    body = "".join(paragraph("x", each) for each in kinds)
    text = text_of(word_file(tmp_path / "a.docx", body, styles=styles, numbering=numbering))
    assert text.replace(" x", "").split("\n") == [
        *("Article I.", "1.1", "(a)", "(b)", "•", "1.2", "(a)", "Article II.", "2.1", "x"),
        *("Article IX.", "Article X."),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_web_page_is_read_as_it_is_shown(tmp_path, encoding):
    named = '<meta charset="windows-1252">' * (encoding == "cp1252")
    page = f"""<html><head>{named}<style>p {{}}</style><script>var a;</script></head><body>
    <p>Caf<b>é</b> &amp;
    bar</p><table><tr><td>Total</td><td>5 €</td></tr></table></body></html>"""
    lines = text_of(saved(tmp_path, "a.html", page.encode(encoding))).split("\n")
    assert list(filter(None, lines)) == ["Café & bar", "Total\t5 €"]


def test_untidy_markup_loses_and_joins_nothing(tmp_path):
    page = (
        "<font>line<br>" * 400 + "<section>12</section><section>$19<sup>99</sup></section></html>"
    )
    page += (
        "<input value=Ann><input type=checkbox checked><select><option>A<option selected>B</select>"
    )
    lines = text_of(saved(tmp_path, "a.html", page)).split("\n")
    assert lines == [*["line"] * 400, "12", "$19^99", "Ann [x] B"]


@pytest.mark.parametrize("charset", ["iso-8859-1", "unknown-8bit"])
def test_a_mail_with_faulty_headers_is_read(tmp_path, charset):
    head = "To: undisclosed-recipients:;, <>\r\nCc: a@\r\nDate: garbage\r\n"
    body = "Die Gebühr für die Prüfung beträgt 50 € – bitte überweisen."
    mail = f"{head}Content-Type: text/plain; charset={charset}\r\n\r\n{body}"
    assert text_of(saved(tmp_path, "a.eml", mail.encode("cp1252"))).endswith(body)


def test_a_mail_has_its_headers_one_body_and_its_attachments(tmp_path):
    inner, mail = EmailMessage(), EmailMessage()
    inner["Subject"], mail["From"], mail["Subject"] = "Earlier", "Zoë <z@example.com>", "Grüße"
    inner.set_content("Forwarded words")
    mail.set_content("Your program cannot show this mail, which has only HTML.")
    mail.add_alternative(
        "<p>Bitte <i>prüfen</i> Sie die Rechnung.</p>", subtype="html", charset="latin-1"
    )
    mail.add_attachment(pdf("Total 5"), "application", "pdf", filename="bill.pdf")
    mail.add_attachment(b"\0", "image", "png", filename="logo.png")
    mail.add_attachment(b"%PDF", "application", "pdf", filename="cut.pdf")
    mail.add_attachment(inner)
    lines = text_of(saved(tmp_path, "a.eml", mail.as_bytes())).split("\n")
    assert list(filter(None, lines)) == [
        *("From: Zoë <z@example.com>", "Subject: Grüße", "Bitte prüfen Sie die Rechnung."),
        *("Attachment: bill.pdf", "Total 5", "Attachment, not read: logo.png"),
        *("Attachment, not read: cut.pdf", "Subject: Earlier", "Forwarded words"),
    ]


VTT = """WEBVTT

NOTE Made by hand

1
00:01.000 --> 00:02.000 align:start
<v Ann>Q&amp;A at <b>5</b>

00:02.000 --> 00:03.000
Q&amp;A at 5
today

00:04.000 --> 00:05.000
<v Bo>Fine
<v Ann>If x < 5 and y > 3
"""
SRT = "1\n00:00:01,000 --> 00:00:02,000\n{\\an8}<i>Très</i> bien\n\n"
SRT += "2\n00:00:03,000 --> 00:00:04,000\n42\n"


@pytest.mark.parametrize(
    "save", [str.encode, lambda t: t.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_transcript_has_only_what_was_said(tmp_path, save):
    assert (
        text_of(saved(tmp_path, "a.vtt", save(VTT)))
        == "Ann: Q&A at 5\ntoday\nBo: Fine\nAnn: If x < 5 and y > 3"
    )
    assert text_of(saved(tmp_path, "a.srt", save(SRT))) == "Très bien\n42"


@pytest.mark.parametrize("content", ["Just words", SRT.replace("00:00:03,000", "3")])
def test_a_damaged_transcript_fails_its_row(tmp_path, content):
    ((_, (_, text)),) = read_table(
        saved(tmp_path, "a.srt", content), {"text"}, ReadOptions()
    ).rows()
    assert why_unreadable(text).startswith("Can't read a.srt")


def test_linked_folders_are_followed_once(tmp_path):
    for name in ("in/real/a.txt", "elsewhere/b.txt", "outside.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        saved(tmp_path, name, "text")
    links = {
        "in/again": "in/real",
        "in/linked": "elsewhere",
        "elsewhere/loop": "elsewhere",
        "in/up": ".",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    (_, *rows), assumed = read(tmp_path / "in", "{text}")
    assert [file for file, _ in rows] == ["linked/b.txt", "real/a.txt"] and "in/up" in assumed
