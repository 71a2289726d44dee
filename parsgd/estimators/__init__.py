"""scikit-learn estimators that train with any strategy. They need the `sklearn` extra."""

try:
    from sklearn.utils.validation import validate_data  # noqa: F401  (it is new in 1.6)
except ImportError as error:
    raise ImportError(
        "parsgd.estimators needs scikit-learn 1.6 or later: pip install scikit-learn"
    ) from error

from parsgd.estimators.classifier import ParallelSGDClassifier
from parsgd.estimators.regressor import ParallelSGDRegressor

__all__ = ["ParallelSGDClassifier", "ParallelSGDRegressor"]
