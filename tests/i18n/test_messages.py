import pickle

import pytest

from vizinho import Index
from vizinho.cli.terminal import format_option
from vizinho.i18n.messages import Message, prefix_source, render_message


def test_message_keeps_fields_when_pickled():
    with pytest.raises(ValueError, match="p=3 has no meaning for metric='cosine'") as error_info:
        Index([[0.0], [1.0]], metric="cosine", p=3)
    (message,) = pickle.loads(pickle.dumps(error_info.value)).args
    assert message.fields == {"p": 3, "metric": "cosine"}
    assert render_message(message, format_option).startswith("-p 3 has no meaning for --metric cosine.")


def test_field_values_are_not_parsed_as_templates():
    message = Message("column {name:repr} needs {@n_components}.", name="n_components")
    rendered = render_message(prefix_source("{@p}.csv", message), format_option)
    assert rendered == "{@p}.csv: column 'n_components' needs --components."
