"""The limits that the diagnostics apply. `benchmarks.calibration` measures how often they pass a wrong answer."""

from dataclasses import dataclass

MIN_ESS = 50.0


@dataclass(frozen=True)
class DiagnosticThresholds:
    max_error: float  # the estimated KL divergence of one query, in nats
    max_evidence_gap: float  # in log evidence, between the two best particle sets
    max_discretization_error: float  # the sd over particles of what a finer resolution adds to the log likelihood
    # A rare value of a discrete latent can predict something quite different, and a small sample would omit it.
    min_discontinuous_ess: float = MIN_ESS
