"""`Predictor`, and the models that it serves, whatever format they came in."""
