"""The DAFIT paper's synthetic experiment, rebuilt from its description.

Of 4,000 normally distributed features, 20 differ between two classes. Models are trained on 150 rows a class
and tested on 500 a class whose every feature is disturbed by a confounder. The paper does not state the sizes
of these effects. Here the classes are 0.5 to 1 SD apart, and the confounder's noise is scaled so that the CCC
filter keeps about 17% of the features, as the paper's did. The side study has 100 pairs.

  simple     ignores the side study
  filtering  keeps the features with CCC >= 0.8 (`stability_filter`)
  DAFIT      trains on two copies of each row (`dafit`)
  oracle     trains on twice the rows, half of them disturbed

Each method estimates its AUC by five-fold cross-validation on its own training table, with the copies of a
row in one fold. The estimation error is the distance to its AUC on the test set. Figures are means, with
their standard errors over the repeats, of a random forest and of gradient boosting.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_score

from benchmarks.support import print_table
from radharm.data.columns import feature_columns
from radharm_plugins.augmenters.dafit import Dafit
from radharm_plugins.correctors.stability_filter import StabilityFilter

INFORMATIVE = 20
LEARNERS = (
    RandomForestClassifier(100, random_state=0),
    GradientBoostingClassifier(max_depth=2, max_features="sqrt", subsample=0.5, random_state=0),
)


@dataclass
class World:
    """The features' distributions, and what the confounder does to each."""

    rng: np.random.Generator
    size: int

    def __post_init__(self) -> None:
        self.names = [f"original_firstorder_F{number}" for number in range(self.size)]
        self.mean, self.sd = self.rng.normal(0, 1, self.size), self.rng.uniform(0.5, 2, self.size)
        self.effect = self.rng.uniform(0.5, 1, self.size) * (np.arange(self.size) < INFORMATIVE)
        self.shift, self.noise = self.rng.normal(0, 0.3, self.size), self.rng.uniform(0, 3.6, self.size)

    def sample(self, per_class: int) -> pd.DataFrame:
        target = np.arange(2 * per_class) % 2
        values = self.mean + self.sd * self.rng.normal(np.outer(target, self.effect))
        return pd.concat([pd.DataFrame({"target": target}), pd.DataFrame(values, columns=self.names)], axis=1)

    def disturb(self, table: pd.DataFrame) -> pd.DataFrame:
        noise = self.sd * self.rng.normal(self.shift, self.noise, (len(table), self.size))
        return pd.concat([table[["target"]], table[self.names] + noise], axis=1)


def experiment(seed: int, features: int = 4000, learners: tuple = LEARNERS) -> pd.DataFrame:
    """A row for each method and learner."""
    world = World(np.random.default_rng(seed), features)
    train, test, first = world.sample(150), world.disturb(world.sample(500)), world.sample(50)
    side = pd.concat([first, world.disturb(first)], keys=[1, 2], names=["scan", "subject"]).reset_index()
    pairs = {"subject": "subject", "condition": "scan"}
    tables = {
        "simple": train,
        "filtering": StabilityFilter(**pairs).fit(side).transform(train),
        "DAFIT": Dafit(side_study=side, **pairs, seed=seed).augment(train, world.names),
        "oracle": pd.concat([train, world.disturb(world.sample(150))], ignore_index=True),
    }
    results = []
    for method, table in tables.items():
        kept = feature_columns(table.columns)
        X, y = table[kept].to_numpy(np.float32), table["target"]
        folds = list(StratifiedGroupKFold(5).split(X, y, groups=table.index))
        for learner in learners:
            estimated = cross_val_score(learner, X, y, cv=folds, scoring="roc_auc").mean()
            risk = clone(learner).fit(X, y).predict_proba(test[kept].to_numpy())[:, 1]
            actual = roc_auc_score(test["target"], risk)
            results.append((seed, method, len(kept), estimated, actual, abs(estimated - actual)))
    return pd.DataFrame(results, columns=["seed", "method", "features", "estimated", "actual", "error"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    results = pd.concat(Parallel(arguments.jobs)(map(delayed(experiment), range(arguments.repeats))))
    scores = results.groupby(["method", "seed"], sort=False).mean()
    scores["behind"] = scores.loc["DAFIT", "actual"].reindex(scores.index, level="seed") - scores["actual"]
    by_method = scores.groupby("method", sort=False)
    means, errors = by_method.mean(), by_method.sem()
    shown = ["estimated", "actual", "error", "behind"]
    print_table(
        ["Method", "Features", "Estimated AUC", "Test AUC", "Estimation error", "DAFIT's lead in test AUC"],
        (
            [method, round(row["features"]), *(f"{row[s]:.3f} ± {errors.at[method, s]:.3f}" for s in shown)]
            for method, row in means.iterrows()
        ),
    )


if __name__ == "__main__":
    main()
