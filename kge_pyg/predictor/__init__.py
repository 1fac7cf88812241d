"""The link prediction API, which uses names instead of ids: fit, load, evaluate and predict."""

MODEL_KIND = "link predictor"
