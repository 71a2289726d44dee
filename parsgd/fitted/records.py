"""Translates between a fitted model and the records of the stored format."""

from pathlib import Path

from parsgd.data.encoders import encoder_class
from parsgd.errors import DataError, OptionError
from parsgd.fitted.predictor import Predictor
from parsgd.models import BPR, MLP, Factorization, Linear, Model, SkipGram
from parsgd.models.linear import Multinomial
from parsgd.storage.records import Record, as_plain, fields_of, from_record
from parsgd.storage.result_format import ModelRecord, PredictorRecord, StoredResult
from parsgd.support.values import is_built_in

_BUILT_IN_MODELS: dict[str, type[Model]] = {
    "Linear": Linear,
    "Multinomial": Multinomial,
    "MLP": MLP,
    "Factorization": Factorization,
    "BPR": BPR,
    "SkipGram": SkipGram,
}
# How to give a model again whose class is not all that it needs.
_CALLS = {"Torch": "parsgd.Torch(module)"}


def describe(predictor: Predictor) -> Record:
    model = predictor.model
    return {
        "model": ModelRecord(
            name=model.stored_name(),
            built_in=is_built_in(type(model)) and model.stored_name() in _BUILT_IN_MODELS,
            options=as_plain(model.stored_options()),
        ),
        "predictor": fields_of(predictor, PredictorRecord),
        "encoder": predictor.encoder.to_record(),
    }


def _restore_model(record: ModelRecord, given: Model | None, folder: Path) -> Model:
    if record["built_in"]:
        try:
            return _BUILT_IN_MODELS[record["name"]](**record["options"])
        except (KeyError, TypeError) as error:
            raise DataError(f"the result in {folder} is damaged: {error!r}") from None
    if not isinstance(given, Model) or given.stored_name() != record["name"]:
        call = _CALLS.get(record["name"], f"{record['name']}(...)")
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
    encoder = description["encoder"]
    model = _restore_model(description["model"], model, folder)
    return Predictor(
        **from_record(description["predictor"], PredictorRecord),
        model=model,
        encoder=encoder_class(encoder["kind"]).from_record(encoder, stored.encoder_arrays),
        classes=stored.classes,
        parts=model.adopt(stored.parts, description["model"]["options"]),
    )
