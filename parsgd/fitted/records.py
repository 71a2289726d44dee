"""Translates between a fitted model and the records of the stored format."""

from pathlib import Path

from parsgd.data.encoder import Encoder
from parsgd.errors import DataError, OptionError
from parsgd.fitted.predictor import Predictor
from parsgd.models import MLP, Factorization, Linear, Model
from parsgd.models.linear import Multinomial
from parsgd.storage.records import Record, as_plain, fields_of, from_record
from parsgd.storage.result_format import EncoderRecord, ModelRecord, PredictorRecord, StoredResult

_BUILT_IN_MODELS: dict[str, type[Model]] = {
    "Linear": Linear,
    "Multinomial": Multinomial,
    "MLP": MLP,
    "Factorization": Factorization,
}
_STORED_NAMES = {kind: name for name, kind in _BUILT_IN_MODELS.items()}


def describe(predictor: Predictor) -> Record:
    model, encoder = predictor.model, fields_of(predictor.encoder, EncoderRecord)
    if not (encoder["row_shape"] or encoder["integers"]):
        del encoder["row_shape"], encoder["integers"]
    return {
        "model": ModelRecord(
            name=_STORED_NAMES.get(type(model), type(model).__name__),
            built_in=type(model) in _STORED_NAMES,
            options=as_plain(model.stored_options()),
        ),
        "predictor": fields_of(predictor, PredictorRecord),
        "encoder": encoder,
    }


def _restore_model(record: ModelRecord, given: Model | None, folder: Path) -> Model:
    if record["built_in"]:
        try:
            return _BUILT_IN_MODELS[record["name"]](**record["options"])
        except (KeyError, TypeError) as error:
            raise DataError(f"the result in {folder} is damaged: {error!r}") from None
    if not isinstance(given, Model) or type(given).__name__ != record["name"]:
        call = "parsgd.Torch(module)" if record["name"] == "Torch" else f"{record['name']}(...)"
        raise OptionError(
            f"{folder} holds a model of your own; load it in Python with "
            f"parsgd.Result.load(folder, model={call})"
        )
    if not given.can_load(record["options"]):
        raise OptionError(f"{folder} was trained with {record['options']}, not as {given!r}")
    return given


def restore(stored: StoredResult, model: Model | None, folder: Path) -> Predictor:
    """Rebuild the fitted model. `model` is needed only if its class is the user's own."""
    description = stored.description
    encoder = from_record(description["encoder"], EncoderRecord)
    encoder["row_shape"] = tuple(encoder.get("row_shape", ()))
    model = _restore_model(description["model"], model, folder)
    return Predictor(
        **from_record(description["predictor"], PredictorRecord),
        model=model,
        encoder=Encoder(**encoder, center=stored.center, scale=stored.scale),
        classes=stored.classes,
        parts=model.adopt(stored.parts, description["model"]["options"]),
    )
