"""Model, Fit and Prediction; the pipeline, and the escalation of effort."""
