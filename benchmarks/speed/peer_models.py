"""The same job in River and Vowpal Wabbit, on words or numbers, and in model2vec."""

import os

RIVER, VOWPAL = "river", "vowpal"
VOWPAL_OPTIONS = "--quiet -b 22 --loss_function logistic --link logistic --ngram w2 -q tw -q tf"


def create_river_pipeline(has_text, is_dense):
    from river import feature_extraction, linear_model, optim, preprocessing

    model = linear_model.LogisticRegression(optim.AdaGrad(0.5))
    if has_text:
        words = feature_extraction.BagOfWords("text", strip_accents=False, ngram_range=(1, 2))
        return words | model
    return preprocessing.StandardScaler() | model if is_dense else model


def format_vowpal_line(task, text, features):
    if text is not None:
        body = "w " + text.lower().replace("|", " ").replace(":", " ").replace("\n", " ")
    else:
        body = "f " + " ".join([f"{name}:{value}" for name, value in features.items()])
    return f"|t {task.replace(' ', '_')} |{body}"


class RiverModel:
    """Builds its pipeline from the first event."""

    def __init__(self):
        self._model = None

    def predict_probability(self, task, text, features):
        x = self._build_input(text, features)
        return self._model.predict_proba_one(x)[True]

    def learn(self, task, text, features, label):
        x = self._build_input(text, features)
        self._model.learn_one(x, label)

    def _build_input(self, text, features):
        if self._model is None:
            is_dense = text is None and isinstance(next(iter(features.values())), float)
            self._model = create_river_pipeline(text is not None, is_dense)
        return features if text is None else {"text": text}


class VowpalModel:
    def __init__(self):
        from vowpalwabbit import Workspace

        self._model = Workspace(VOWPAL_OPTIONS)

    def predict_probability(self, task, text, features):
        return self._model.predict(format_vowpal_line(task, text, features))

    def learn(self, task, text, features, label):
        self._model.learn(f"{1 if label else -1} {format_vowpal_line(task, text, features)}")


class Model2VecModel:
    """A static embedding and online logistic regression, each called once for a batch."""

    def __init__(self):
        # More threads would add CPU time.
        os.environ.update(RAYON_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        from sklearn.linear_model import SGDClassifier

        from benchmarks.peer_embedding import load_static_model

        self._embedder, self._model = load_static_model(), SGDClassifier("log_loss")

    def learn_and_predict(self, events):
        """Learn the labeled `events`, and return the probability of true for every event."""
        embeddings = self._embedder.encode([event.text for event in events])
        if indices := [index for index, event in enumerate(events) if event.label is not None]:
            labels = [events[index].label for index in indices]
            self._model.partial_fit(embeddings[indices], labels, classes=[False, True])
        if not hasattr(self._model, "coef_"):
            return [0.5] * len(events)
        return self._model.predict_proba(embeddings)[:, 1].tolist()


class ConstantModel:
    def predict_probability(self, task, text, features):
        return 0.75

    def learn(self, task, text, features, label):
        pass


MODELS = {RIVER: RiverModel, VOWPAL: VowpalModel, "none": ConstantModel}
