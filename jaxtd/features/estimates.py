"""From learned weights to values."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxtd.core import Env
from jaxtd.core.fields import require_one_setting
from jaxtd.core.tracing import explained, with_jax_arrays
from jaxtd.features.base import Features, encode

if TYPE_CHECKING:
    import xarray as xr


def values(env: Env, features: Features, weights: Any, observations: Any) -> "xr.DataArray":
    """Return the value of each of a list of observations, along a dimension `observation`.

    `weights` are a sweep's, whose other dimensions are kept, or one run's as a plain array.
    Illegal actions are not masked.
    """
    import xarray as xr
    from scipy import sparse

    require_one_setting("features", features)
    features, points = features.for_env(env), np.asarray(observations)
    weights, size = _labelled(weights), features.num_features
    # A sweep pads the weights of its smaller features with NaN. A failed run's are all NaN.
    counts, given = np.unique(weights.count("feature")), weights.sizes["feature"]
    for count in np.setdiff1d([*counts, min(given, size)], [0, size])[:1]:
        raise ValueError(
            f"weights are for {count:,} features, and these are {size:,}. If a sweep varied them, "
            "choose one with .sel(...)"
        )
    if not points.ndim:
        raise ValueError("observations must be a list. For one, write [observation]")

    def listed(point: Any) -> tuple[Any, ...]:
        encoded, outside = encode(with_jax_arrays(features), point)
        return encoded.places(size), encoded.active.values, outside

    with explained():
        indices, x, outside = jax.device_get(jax.vmap(listed)(points))
    for first in np.flatnonzero(outside)[:1]:
        why = features._why_outside(points[first])
        raise ValueError(
            f"observation {first}, {points[first]}, is outside the features' range"
            + (f": {why}" if why else "")
        )

    x = np.ones(indices.shape, np.float32) if x is None else x
    starts = np.arange(len(points) + 1) * indices.shape[1]
    matrix = sparse.csr_array((x.ravel(), indices.ravel(), starts), (len(points), given))

    def product(w: np.ndarray) -> np.ndarray:
        return (matrix @ w.reshape(-1, given).T).T.reshape(*w.shape[:-1], len(points))

    dims = {"input_core_dims": [["feature"]], "output_core_dims": [["observation"]]}
    found = xr.apply_ufunc(product, weights, **dims).rename("value")  # type: ignore[arg-type]
    return found.transpose(..., "observation", "action", missing_dims="ignore")


def _labelled(weights: Any) -> "xr.DataArray":
    import xarray as xr

    if isinstance(weights, xr.DataArray) and "feature" in weights.dims:
        return weights
    if isinstance(weights, xr.DataArray | xr.Dataset) or np.ndim(weights) not in (1, 2):
        raise TypeError("weights must be a sweep's `ds.weights`, or an array of one run's")
    return xr.DataArray(np.asarray(weights), dims=("feature", "action")[: np.ndim(weights)])
