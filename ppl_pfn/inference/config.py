"""Every constant of the pipeline that depends on the effort. The samplers' own are in `samplers.config`."""

from dataclasses import dataclass

from ppl_pfn.diagnostics.thresholds import DiagnosticThresholds
from ppl_pfn.predictive.builder import PredictiveConfig


@dataclass(frozen=True)
class EffortConfig:
    predictive: PredictiveConfig
    thresholds: DiagnosticThresholds
    # The pooled ESS from which posterior draws need no higher effort: from one sampler, and from several. Short SMC
    # replicates converge for a prediction well before they converge for every latent.
    min_draw_ess: tuple[float, float]


# Only hard posteriors reach effort 2, and there the error estimate is often low. Effort 3 has no higher one.
EFFORT_CONFIGS = {
    0: EffortConfig(
        PredictiveConfig(256, 2**13, 1.0, 32, 0, 0, is_amortized=True),
        DiagnosticThresholds(max_error=0.01, max_evidence_gap=0.0, max_discretization_error=0.6),
        min_draw_ess=(500, 1500),
    ),
    1: EffortConfig(
        PredictiveConfig(256, 2**14, 1.0, 32, 0, 1024),
        DiagnosticThresholds(0.009, max_evidence_gap=3.0, max_discretization_error=0.6, min_discontinuous_ess=150),
        min_draw_ess=(500, 1500),
    ),
    2: EffortConfig(
        PredictiveConfig(1024, 2**15, 2**1.5, 128, 16, 3072),
        DiagnosticThresholds(max_error=0.006, max_evidence_gap=6.0, max_discretization_error=1.2),
        min_draw_ess=(250, 250),
    ),
    3: EffortConfig(
        PredictiveConfig(2304, 2**16, 3**1.5, 288, 16, 6144),
        DiagnosticThresholds(max_error=0.01, max_evidence_gap=9.0, max_discretization_error=1.8),
        min_draw_ess=(0, 0),
    ),
}
