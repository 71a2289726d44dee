"""Reads a study from a TOML file, whose keys are `data` and keywords of `load` and `compare`."""

import dataclasses
import inspect
import tomllib
from pathlib import Path
from typing import Any

from parsgd.data.arrays import NAMED
from parsgd.errors import DataError, OptionError, one_of
from parsgd.lab.comparison import compare
from parsgd.problem.options import DECLARATIONS
from parsgd.strategies import BUILT_IN
from parsgd.training.options import SWEPT

_OPTION_OF_KEY = {option.study_key: name for name, option in SWEPT.items()}
_KEYWORDS = [
    *(
        name
        for name in inspect.signature(compare).parameters
        if name not in ("problem", "callback", "options")
    ),
    *(field.name for kind in BUILT_IN for field in dataclasses.fields(kind)),
]


def read_study(path: Path) -> tuple[Path, dict[str, Any], dict[str, Any]]:
    """Return the data file, the keywords for `load`, and the keywords for `compare`.

    Relative paths in the study start from the folder that holds it.
    """
    try:
        given = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise DataError(f"{path} is not valid TOML: {error}") from None
    known = list(dict.fromkeys(["data", *_KEYWORDS, *_OPTION_OF_KEY, *DECLARATIONS]))
    study = {
        one_of(f"key in {path}:", key.lower().replace("-", "_"), known): x
        for key, x in given.items()
    }
    if "data" not in study:
        raise OptionError(f'{path} must name its data, as in data = "train.svm"')
    for key in study.keys() & {"data", "test", "out"}:
        if not isinstance(study[key], str):
            raise OptionError(f"{key} in {path} must be a file's name in quotes")
        beside = path.parent / Path(study[key]).expanduser()
        downloaded = key == "data" and study[key] in NAMED and not beside.exists()
        study[key] = Path(study[key]) if downloaded else beside
    data = study.pop("data")
    problem = {key: study.pop(key) for key in list(study) if key in DECLARATIONS}
    return data, problem, {_OPTION_OF_KEY.get(key, key): x for key, x in study.items()}
