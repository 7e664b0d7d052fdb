"""Linear baselines from scikit-learn. Each is tuned on dev, and scored on test.

classic_models.py ridge|ridge-on-windows|logistic|tf-idf|commonest-tag ROWS.json
"""

import collections
import json
import sys
from pathlib import Path

import numpy as np
from sklearn import linear_model, metrics
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def tuned(splits, encoder, inputs_of, models, score):
    encoder.fit(inputs_of(splits["train"]))
    data = {name: (encoder.transform(inputs_of(rows)), [row["label"] for row in rows]) for name, rows in splits.items()}
    best = max((model.fit(*data["train"]) for model in models), key=lambda model: score(model, *data["dev"]))
    return abs(score(best, *data["test"]))


def on_ids(splits, models, scorer):
    def ids(rows):
        return [[row["userId"], row["movieId"]] for row in rows]

    return tuned(splits, OneHotEncoder(handle_unknown="ignore"), ids, models, metrics.get_scorer(scorer))


def ridge(splits):
    return on_ids(splits, map(linear_model.Ridge, (0.3, 1, 2, 3, 5, 10, 30)), "neg_root_mean_squared_error")


def ridge_on_windows(splits):
    """Of `air-quality`. The wind and the last row's hour and month are one-hot, and a gap has the value before it."""

    def inputs(rows):
        column = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        past, is_known = column["pm2.5_past"], column["pm2.5_past_present"] > 0
        last_known = np.maximum.accumulate(np.where(is_known, np.arange(past.shape[1]), 0), axis=1)
        numbers = [column[name] for name in ("DEWP", "TEMP", "PRES", "Iws", "Is", "Ir")]
        one_hot = np.eye(24)[column["hour"][:, -1]], np.eye(13)[column["month"][:, -1]]
        winds = np.eye(6)[column["cbwd"]].reshape(len(rows), -1)
        return np.hstack([np.take_along_axis(past, last_known, 1), is_known, *numbers, *one_hot, winds])

    def score(model, inputs, labels):
        return -np.sqrt(metrics.mean_squared_error(labels, model.predict(inputs)))

    return tuned(splits, StandardScaler(), inputs, map(linear_model.Ridge, (1, 10, 30, 100, 300, 1000, 3000)), score)


def logistic(splits):
    models = (linear_model.LogisticRegression(C=c, max_iter=1000) for c in (0.01, 0.03, 0.1, 0.3, 1, 3, 10))
    return on_ids(splits, models, "roc_auc")


def tf_idf(splits):
    """Words, punctuation marks, and pairs of them."""
    encoder = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True)
    models = (linear_model.LogisticRegression(C=c, solver="saga", tol=1e-3, random_state=0) for c in (10, 100))
    return tuned(
        splits, encoder, lambda rows: [row["text_original"] for row in rows], models, metrics.get_scorer("accuracy")
    )


def commonest_tag(splits):
    def pairs(split):
        return [pair for row in splits[split] for pair in zip(row["tokens"], row["label"], strict=True)]

    by_token = {token: tag for (token, tag), _ in reversed(collections.Counter(pairs("train")).most_common())}
    [(overall, _)] = collections.Counter(tag for _, tag in pairs("train")).most_common(1)
    return sum(by_token.get(token, overall) == tag for token, tag in pairs("test")) / len(pairs("test"))


def main(name, path):
    baselines = ridge, ridge_on_windows, logistic, tf_idf, commonest_tag
    baseline = {each.__name__.replace("_", "-"): each for each in baselines}[name]
    print(json.dumps({"score": baseline(json.loads(Path(path).read_text()))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
