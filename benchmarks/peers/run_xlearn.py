"""Fit xLearn on `train`, or score `test` into `out`. Other settings go to xLearn as they are."""

import json
import sys
from typing import Any

import xlearn


def main(
    model: str,
    train: str = "",
    validation: str = "",
    test: str = "",
    out: str = "",
    normalise: bool = True,
    **settings: Any,
) -> None:
    learner = xlearn.create_ffm() if (train or test).endswith(".libffm") else xlearn.create_fm()
    if not normalise:
        learner.disableNorm()
    if train:
        learner.setTrain(train)
        if validation:
            learner.setValidate(validation)
        learner.fit({"task": "binary", "opt": "adagrad", "log": f"{model}.log", **settings}, model)
    else:
        learner.setTest(test)
        learner.setSigmoid()
        learner.predict(model, out)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
