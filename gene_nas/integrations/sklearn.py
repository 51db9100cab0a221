"""A search and the training of its winner as one scikit-learn estimator."""

import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags, assert_all_finite, check_array, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

import gene_nas
from gene_nas.errors import UserError
from gene_nas.tasks.tables.kinds import kinds_of_copies
from gene_nas.tasks.tables.statistics import Targets

_TARGET = "<target>"
_MODEL_FILE = "model.safetensors"


class _GeneEstimator(BaseEstimator):
    """What the classifier and the regressor share. A fitted one holds its model's file as bytes, and no folder."""

    _flags: Mapping[str, Any] = {}

    def __init__(
        self,
        samples: int | None = None,
        *,
        space: Any = None,
        metric: str | None = None,
        columns: Mapping[str, str] | None = None,
        ensemble: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        workers: int = 1,
        device: str = "auto",
        train_flags: Mapping[str, Any] | None = None,
        **flags: Any,
    ) -> None:
        self.samples = samples
        self.space = space
        self.metric = metric
        self.columns = columns
        self.ensemble = ensemble
        self.random_state = random_state
        self.workers = workers
        self.device = device
        self.train_flags = train_flags
        if flags:
            self._flags = flags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments, with the flags of the search among them."""
        return {**super().get_params(deep), **self._flags}

    def set_params(self, **params: Any) -> Self:
        """Set arguments. A name that the estimator lacks is a flag of the search, which `fit` checks."""
        own = {name: params.pop(name) for name in super().get_params(deep=False) if name in params}
        if params:
            self._flags = {**self._flags, **params}
        return super().set_params(**own)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_bytes_")

    def _fit(self, X: Any, targets: Any, metric: str | None) -> Self:
        self.__dict__.pop("model_bytes_", None)  # a fit that fails must not leave the last model under new names
        table = self._table(X, reset=True)
        check_consistent_length(table, targets)
        if len(table) < 2:
            raise UserError(f"a search needs several rows, and X has {len(table)} sample")
        # X is apart from y, so a column that determines y is no slip, as it would be in one table.
        kept = kinds_of_copies(table, Targets(np.asarray(targets), is_classifier(self)))
        table[_TARGET] = targets
        search = {
            "samples": self.samples,
            "metric": metric,
            "columns": {**kept, **(self.columns or {})} or None,
            "seed": self._seed(),
            "workers": self.workers,
            "device": self.device,
            "holdout": 0,
            **self._flags,
        }
        training = {name: search.get(name) for name in ("seed", "device", "threads")}
        training |= {"ensemble": self.ensemble, **(self.train_flags or {})}
        with tempfile.TemporaryDirectory() as folder:
            run = gene_nas.run_search(self.space, table, target=_TARGET, out=Path(folder, "run"), **_given(search))
            trained = gene_nas.train_model(run, self.space, table, out=Path(folder, "model"), **_given(training))
            self.model_bytes_ = (trained.path / _MODEL_FILE).read_bytes()
        self.best_params_ = run[0].params
        self.result_ = trained.result
        return self

    def _seed(self) -> int | None:
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        return None if self.random_state is None else int(self.random_state)

    def _table(self, X: Any, reset: bool) -> pd.DataFrame:
        """Return the samples as a data frame of their own, under the names that the columns had in `fit`."""
        if isinstance(X, pd.DataFrame):
            table = X
        else:
            matrix = check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False, estimator=self)
            table = pd.DataFrame(matrix.toarray() if scipy.sparse.issparse(matrix) else matrix).infer_objects()
        validate_data(self, X, reset=reset, skip_check_array=True)
        numbered = [f"x{position}" for position in range(table.shape[1])]
        return table.set_axis(getattr(self, "feature_names_in_", numbered), axis="columns").reset_index(drop=True)

    @contextmanager
    def _model_file(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, _MODEL_FILE)
            file.write_bytes(self.model_bytes_)
            yield file

    def _predictions(self, X: Any) -> gene_nas.Predictions:
        check_is_fitted(self)
        table = self._table(X, reset=False)
        with self._model_file() as file:
            result = gene_nas.predict(file, table, space=self.space, device=self.device)
        for notice in result.notices:
            warnings.warn(notice, stacklevel=3)
        return result


class GeneClassifier(ClassifierMixin, _GeneEstimator):
    """A classifier for tables, whose `fit` searches for a network and then trains it on all the rows.

    `X` is a data frame with columns of any kind, or a matrix. Nothing is printed, and no file is kept.

    Args:
        samples: How many candidates the search draws. The default fits the data.
        space: As for `run_search`. To pickle the estimator, your own space must be one that can be pickled.
        metric: The quality metric to select by, such as `f1`. By default the validation loss selects.
        columns: The kinds of columns whose guess is to be overruled. Those of a matrix are called x0, x1 and so on.
        ensemble: The most finalists to average.
        random_state: The seed of the search and the training, which is 0 if none is given.
        workers: How many candidates are trained at once. With 1, no process is started.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        train_flags: Other flags of `train_model`, as in `{"epochs": 100}`.
        flags: Other flags of `run_search`, as in `class_weights=True`. They are parameters like the others.

    Attributes:
        classes_: The labels in sorted order, which is that of the columns of `predict_proba`.
        best_params_: The choices of the search's winner.
        result_: The figures and the notices of its training, as in `TrainingResult.result`.
        model_bytes_: The content of its `model.safetensors`, in which the classes are their places in `classes_`.

    >>> model = GeneClassifier(samples=8).fit(frame.drop(columns="churned"), frame["churned"])  # doctest: +SKIP
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Search and train. Each different value of `y` is a class."""
        labels = _one_column(y)
        check_classification_targets(labels)
        classes, numbers = np.unique(labels, return_inverse=True)
        if len(classes) == 1:
            raise UserError(f"y has only one class, {classes.tolist()[0]!r}, so there is nothing to predict")
        self._fit(X, pd.Categorical(numbers), self.metric)
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return a label for each row. Under class weights or a threshold it need not be the likeliest one."""
        numbers = self._predictions(X).predictions
        return self.classes_[numbers]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return a row of probabilities for each row, with a column for each of `classes_`."""
        shares = np.asarray(self._predictions(X).probabilities, np.float64)
        return shares / shares.sum(1, keepdims=True)


class GeneRegressor(RegressorMixin, _GeneEstimator):
    """A regressor for tables, whose `fit` searches for a network and then trains it on all the rows.

    It has the arguments of `GeneClassifier`, and its attributes but `classes_`. The default `metric` is `rmse`.

    >>> model = GeneRegressor(samples=8).fit(frame.drop(columns="price"), frame["price"])  # doctest: +SKIP
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Search and train. `y` holds quantities, however few values they take."""
        numbers = check_array(_one_column(y), ensure_2d=False, dtype=np.float64, input_name="y")
        return self._fit(X, numbers, self.metric or "rmse")

    def predict(self, X: Any) -> np.ndarray:
        """Return a number for each row."""
        return np.array(self._predictions(X).predictions, np.float64)


def _one_column(y: Any) -> np.ndarray:
    # scikit-learn would turn pandas' nullable whole numbers and truth values into floats.
    values = column_or_1d(y.to_numpy() if isinstance(y, pd.Series) else y, warn=True)
    if pd.isna(values).any():
        raise UserError(f"y contains NaN or another gap in row {pd.isna(values).argmax()}: leave those rows out")
    assert_all_finite(values, input_name="y")
    return values


def _given(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}
