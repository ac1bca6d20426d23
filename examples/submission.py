"""From out-of-fold predictions to a submission: ``python examples/submission.py WINES OUTPUT``.

WINES is ``winequality-white.csv`` (Cortez et al. 2009). The competition is made up: predict the
grades of a quarter of the wines, judged by the mean absolute error. It needs pandas.
"""

import sys
from pathlib import Path

import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import KFold, cross_val_predict, train_test_split
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import diversa as dv
from diversa import ensemble

MODELS = {
    "ridge": Ridge(),
    "neighbors": KNeighborsRegressor(15, weights="distance"),
    "svm": SVR(),
    "trees": ExtraTreesRegressor(50, random_state=0),
    "boosting": HistGradientBoostingRegressor(loss="absolute_error", max_iter=50, random_state=0),
}


def write_predictions(train: pd.DataFrame, test: pd.DataFrame, folder: Path) -> None:
    """What a competitor has by the end: for each model, a file of each kind."""
    x, y = train.drop(columns="quality"), train["quality"]
    y.to_csv(folder / "labels.csv")
    for name, model in MODELS.items():
        pipeline = make_pipeline(StandardScaler(), model)
        out_of_fold = cross_val_predict(pipeline, x, y, cv=KFold(3, shuffle=True, random_state=0))
        pd.Series(out_of_fold, train.index, name="pred").to_csv(folder / f"oof_{name}.csv")
        predicted = pipeline.fit(x, y).predict(test[x.columns])
        pd.Series(predicted, test.index, name="pred").to_csv(folder / f"test_{name}.csv")


def main(wines: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    table = pd.read_csv(wines, sep=None, engine="python").drop_duplicates().rename_axis("id")
    train, test = train_test_split(table, random_state=0)
    write_predictions(train, test, folder)

    seen = ensemble.read(folder / "oof_*.csv", labels=folder / "labels.csv")
    combiner = ensemble.fit(seen, metric="mae")
    print(combiner)
    new = ensemble.read(folder / "test_*.csv", like=combiner)
    new.write(combiner.predict(new), folder / "submission.csv")
    dv.report(combiner, folder / "ensemble.html")

    # The organiser's part.
    equal = ensemble.combine(new, loss="squared")
    submitted = pd.read_csv(folder / "submission.csv", index_col="id").loc[test.index]
    for name, predicted in (("equal weights", equal), ("the fit", submitted)):
        print(f"test MAE with {name}: {mean_absolute_error(test['quality'], predicted):.4f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
