import itertools

import pytest

import tokmill
from tests.files import write_jsonl
from tests.training.models import CHATML, write_model

NO_LOSS = -100


class LabellingRuns:
    """Calling this runs `tokenize --labels` on some rows, and returns the rows that it made.

    A row that is a list stands for its `messages`. Each row that is returned also has `text`, which
    is all its ids decoded, and `learnt`, which has the text of each run of labelled ids.
    """

    def __init__(self, workplace):
        self.workplace = workplace
        self.summary = None  # of the latest run

    def __call__(self, rows, template=CHATML, folder=None, labels="assistant", **options):
        if folder is None:
            folder = write_model(self.workplace / f"model-{abs(hash(template))}", template)
        rows = [{"messages": row} if isinstance(row, list) else row for row in rows]
        path = write_jsonl(self.workplace / "in.jsonl", rows)
        result = tokmill.tokenize(path, tokenizer=folder, labels=labels, **options)
        self.summary = result.summary
        encoding = tokmill.load_encoding(folder)
        return [with_texts(row, encoding) for row in result.rows.to_pylist()]


def with_texts(row, encoding):
    ids = row["input_ids"] or []
    labels = row["labels"] or []
    assert all(label in (id_, NO_LOSS) for id_, label in zip(ids, labels, strict=True))
    runs = itertools.groupby(labels, lambda label: label != NO_LOSS)
    learnt = [encoding.decode(list(run)) for is_labelled, run in runs if is_labelled]
    return row | {"text": encoding.decode(ids), "learnt": learnt}


@pytest.fixture
def labelled(tmp_path):
    return LabellingRuns(tmp_path)
