"""The saved model of `predict`, `evaluate` and `explain`."""

from vizinho.estimators.serialization import SavedModel, read_model
from vizinho.i18n.messages import Message


def read_supervised_model(path: str, device: str) -> SavedModel:
    """Read the model at `path`. Raise ValueError unless it is a k-NN regressor or a single-output classifier."""
    model = read_model(path, device)
    if model.kind not in ("classifier", "regressor"):
        raise ValueError(
            Message(
                "{path} holds a model of the kind {kind!r}, which the commands do not support. Use it from Python.",
                path=path,
                kind=model.kind,
            )
        )
    model.fitted.require_single_output(Message("The command line"))
    return model
