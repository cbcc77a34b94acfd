"""Reading a report back, and small outcomes to make one from."""

import base64
import io
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np
from PIL import Image

from placerec.reporting.outcome import Outcome
from placerec.retrieval.evaluation import evaluate
from placerec.retrieval.matching import MatchRule
from placerec.retrieval.protocol import Protocol

HOSTILE = "<script>alert(1)<script> \"$\\frac{$' & Größe 道 \udcff"
SHOWN = HOSTILE.replace("\udcff", "\\udcff")


class Page(HTMLParser):
    """A report as an element tree. Tags that do not nest fail."""

    def __init__(self, content):
        super().__init__()
        self._builder = TreeBuilder()
        self.feed(content.decode())
        self.root = self._builder.close()

    def handle_starttag(self, tag, attributes):
        self._builder.start(tag, dict(attributes))
        if tag in ("meta", "img"):
            self._builder.end(tag)

    def handle_endtag(self, tag):
        assert self._builder.end(tag).tag == tag

    def handle_data(self, data):
        self._builder.data(data)

    def part(self, name):
        return self.root.find(f".//*[@id='{name}']")

    def text(self, name):
        return text_of(self.part(name))

    def table(self, name):
        """Cells by the row's and the column's heading, of all tables in a part."""
        rows = {}
        for table in self.part(name).iter("table"):
            columns, *others = ([text_of(cell) for cell in row] for row in table.iter("tr"))
            rows |= {row[0]: dict(zip(columns[1:], row[1:], strict=True)) for row in others}
        return rows


def text_of(element):
    return " ".join("".join(element.itertext()).split())


def content_of(image):
    return base64.b64decode(image.get("src").partition(",")[2], validate=True)


def picture_of(image):
    return Image.open(io.BytesIO(content_of(image)))


def outcome_of(database, queries, believed=None, name="set", radius=5.0, answers=()):
    """Descriptors are positions: the database's own, and for the queries those `believed`."""
    protocol = Protocol.database_query(name, database, queries, MatchRule(radius))
    origin = database.positions[0]
    sides = (database.positions, queries.positions if believed is None else believed)
    descriptors = [(side - origin).astype(np.float32) for side in sides]
    return Outcome.of(protocol, evaluate(*descriptors, protocol.searchable, protocol.truth, (1, 5, 20)), answers)
