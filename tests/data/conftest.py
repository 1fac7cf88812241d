import logging

import pytest

from kge_pyg.data import KnowledgeGraph


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes a text file and returns its path."""

    def write_text(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content, encoding="utf-8")
        return path

    return write_text


@pytest.fixture
def read_graph(write_file):
    """Return a function that reads a graph from the text of a file, with no holdout."""
    return lambda content, name="facts.csv", **options: KnowledgeGraph.read(
        write_file(name, content), holdout=0, **options
    )


@pytest.fixture(autouse=True)
def capture_info_logs(caplog):
    caplog.set_level(logging.INFO, logger="kge_pyg")
