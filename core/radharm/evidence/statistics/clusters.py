"""What unsupervised analyses find in a table: principal components, k-means and k-medoids clusters."""

import numpy as np

DROPPED_SHARES = np.arange(1, 10) / 10
DROP_REPEATS = 10


def principal_components(z: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's scores on the first two components, and each component's share of the variance."""
    from sklearn.decomposition import PCA

    padded = np.pad(z, ((0, 0), (0, max(0, 2 - z.shape[1]))))
    pca = PCA(2, random_state=seed)
    return pca.fit_transform(padded), pca.explained_variance_ratio_


def purity(clusters: np.ndarray, labels: np.ndarray) -> float:
    """The share of rows whose label is the commonest in their cluster."""
    from sklearn.metrics.cluster import contingency_matrix

    return float(contingency_matrix(labels, clusters).max(axis=0).sum() / len(labels))


def k_means_purity(z: np.ndarray, labels: np.ndarray, seed: int) -> float:
    """The purity of as many k-means clusters as there are labels."""
    from sklearn.cluster import KMeans

    return purity(KMeans(len(np.unique(labels)), n_init=10, random_state=seed).fit_predict(z), labels)


def _distances(products: np.ndarray) -> np.ndarray:
    """Turn the rows' inner products into distances. scikit-learn's checks would not be thread-safe."""
    lengths = products.diagonal().copy()
    products *= -2
    products += lengths[:, None]
    products += lengths
    return np.sqrt(np.maximum(products, 0, out=products), out=products)


def two_medoids(z: np.ndarray) -> np.ndarray:
    """Assign each row to cluster 0 or 1 by Kaufman and Rousseeuw's PAM, with Euclidean distances."""
    return _around_medoids(_distances(z @ z.T))


def _subset_distances(z: np.ndarray, products: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Give the distances in the `kept` features. If those are most, take the others from all `products`."""
    if 2 * len(kept) <= z.shape[1]:
        part = z[:, kept]
        return _distances(part @ part.T)
    part = np.delete(z, kept, axis=1)
    dropped = part @ part.T
    return _distances(np.subtract(products, dropped, out=dropped))


def _around_medoids(distance: np.ndarray) -> np.ndarray:
    medoids = np.full(2, distance.sum(axis=1).argmin())
    nearer = np.empty_like(distance)
    # Only the medoid that stayed in the last swap is worth replacing: the other is already its best partner.
    leaving, cost = 0, np.inf
    while True:
        swap_costs = np.minimum(distance, distance[medoids[1 - leaving]], out=nearer).sum(axis=1)
        if swap_costs.min() >= cost:
            return distance[medoids].argmin(axis=0)
        medoids[leaving], cost = swap_costs.argmin(), swap_costs.min()
        leaving = 1 - leaving


def share_changed(first: np.ndarray, second: np.ndarray) -> float:
    """The share of rows that two splits into two clusters place differently, whichever is called 0."""
    differing = float(np.mean(first != second))
    return min(differing, 1 - differing)


def sensitivity(before: np.ndarray, after: np.ndarray | None, seed: int) -> dict[str, np.ndarray]:
    """Measure the share of rows that change cluster as features are dropped at random.

    Returns:
        Arrays shaped (dropped share, repeat). `before` and `after` compare a stage with its own clusters on
        all features. `between` compares the two stages with each other.
    """
    rng = np.random.default_rng(seed)
    shape = (len(DROPPED_SHARES), DROP_REPEATS)
    stages, changed = {"before": before}, {"before": np.zeros(shape)}
    if after is not None:
        stages["after"] = after
        changed |= {"after": np.zeros(shape), "between": np.zeros(shape)}
    # Whole columns are then copied at once, and single precision halves the time.
    stages = {stage: np.asfortranarray(z, np.float32) for stage, z in stages.items()}
    products = {stage: z @ z.T for stage, z in stages.items()}
    on_all_features = {stage: two_medoids(z) for stage, z in stages.items()}
    for step, repeat in np.ndindex(shape):
        kept_count = max(1, round(before.shape[1] * (1 - DROPPED_SHARES[step])))
        kept = rng.choice(before.shape[1], kept_count, replace=False)
        on_subset = {}
        for stage, z in stages.items():
            on_subset[stage] = _around_medoids(_subset_distances(z, products[stage], kept))
            changed[stage][step, repeat] = share_changed(on_all_features[stage], on_subset[stage])
        if after is not None:
            changed["between"][step, repeat] = share_changed(on_subset["before"], on_subset["after"])
    return changed
