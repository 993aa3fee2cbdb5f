"""Each Stan model of posteriordb, by its name there: the program that writes it, or why there is none."""

import numpy as np

from benchmarks.posteriordb import tables
from benchmarks.posteriordb.case import Case

RECURSION, STATES, ODE = "recursion over rows", "hidden states", "ODE"
OUTCOMES, SLICES, SUM_TO_ZERO, MANY_LATENTS = "several outcomes", "slices", "sum to zero", "over 1,000 latents"

_RADON_VARIANTS = (
    "radon_county",
    "radon_county_intercept",
    "radon_variable_intercept_slope_noncentered",
    *(
        f"radon_{form}_{parameterization}"
        for form in ("hierarchical_intercept", "partially_pooled", "variable_intercept", "variable_slope")
        for parameterization in ("centered", "noncentered")
    ),
    "rats_model",
)
_WELLS_FORMS = ("daae_c", "dae_c", "dae_inter", "dae", "dist100", "dist100ars", "interaction_c", "interaction")

# These are scored against posteriordb's reference draws. A program returns its latents in the order of those.
WITH_REFERENCE_DRAWS = {
    "accel_gp": Case("spectral_gps", "mcycle_gp", tables.prepare_sines, feature=SLICES),
    "arK": Case("autoregression", "arK", tables.prepare_series, feature=RECURSION),
    "arma11": Case("arma", "arma", feature=RECURSION),
    "blr": Case("linear_regression", "sblrc", lambda d: {"x": d["X"]}, ("sesame_one_pred_a",)),
    "diamonds": Case("diamonds", "diamonds", tables.prepare_diamonds),
    "dogs": Case("avoidance_logistic", "dogs", tables.prepare_dogs, ("dogs_log",), RECURSION),
    "dogs_hierarchical": Case("avoidance_geometric", "dogs", tables.prepare_dogs, feature=RECURSION),
    "earn_height": Case("earnings", "earnings", variants=("mesquite",)),
    "eight_schools_noncentered": Case(
        "eight_schools", "eight_schools", lambda d: {"school": tables.number_rows(d["y"])}, ("eight_schools_centered",)
    ),
    "garch11": Case("garch", "garch", lambda d: {"FIRST_SCALE": d["sigma1"]}, feature=RECURSION),
    "gp_pois_regr": Case("gp_counts", "gp_pois_regr"),
    "gp_regr": Case("gp_regression", "gp_pois_regr"),
    "hmm_drive_0": Case(
        "hmm_exponential_outcomes", "bball_drive_event_0", tables.prepare_drives, feature=f"{STATES}, {OUTCOMES}"
    ),
    "hmm_drive_1": Case(
        "hmm_normal_outcomes", "bball_drive_event_1", tables.prepare_drives, feature=f"{STATES}, {OUTCOMES}"
    ),
    "hmm_example": Case("hmm_two_means", "hmm_example", tables.prepare_series, feature=STATES),
    "kidscore_interaction": Case(
        "child_score",
        "kidiq",
        variants=tuple(
            f"kidscore_{form}"
            for form in ("interaction_c", "interaction_c2", "interaction_z", "momhs", "momhsiq", "momiq")
        ),
    ),
    "kidscore_mom_work": Case("child_score_by_work", "kidiq_with_mom_work"),
    "kilpisjarvi": Case("summer_temperature", "kilpisjarvi_mod"),
    "logearn_interaction": Case(
        "log_earnings",
        "earnings",
        variants=(
            "log10earn_height",
            *(f"logearn_{form}" for form in ("height", "height_male", "interaction_z", "logheight_male")),
        ),
    ),
    "logmesquite": Case(
        "bush_weight",
        "mesquite",
        variants=tuple(f"logmesquite_log{form}" for form in ("va", "vas", "vash", "volume")),
        feature=SLICES,
    ),
    "lotka_volterra": Case("predator_prey", "hudson_lynx_hare", tables.prepare_pelts, feature=f"{ODE}, {OUTCOMES}"),
    "low_dim_gauss_mix": Case("two_normals", "low_dim_gauss_mix", variants=("low_dim_gauss_mix_collapse",)),
    "nes": Case("party_identification", "nes2000", feature=SLICES),
    "nes_logit_model": Case("vote", "nes_logit_data", variants=("GLM_Binomial_model",)),
    "one_comp_mm_elim_abs": Case(
        "saturable_elimination",
        "one_comp_mm_elim_abs",
        lambda d: {"days": d["times"], "measured": d["C_hat"]},
        feature=ODE,
    ),
    "radon_pooled": Case("radon_pooled", "radon_all"),
    "Rate_1_model": Case(
        "rate",
        "Rate_1_data",
        lambda d: {"trials": [d["n"]], "successes": [d["k"]]},
        ("Rate_3_model", "Rate_4_model", "Rate_5_model"),
    ),
    "Rate_2_model": Case("two_rates", "Rate_2_data", tables.prepare_batches),
    "wells_dist": Case("wells", "wells_data", variants=tuple(f"wells_{form}_model" for form in _WELLS_FORMS)),
}

# No posterior with reference draws has their features, so these are scored against the models in `numpyro_models.py`.
WITH_NUMPYRO_REFERENCE = {
    "accel_splines": Case("smoothing_splines", "mcycle_splines", tables.prepare_splines, feature="splines"),
    "bym2_offset_only": Case(
        "area_counts", "traffic_accident_nyc", tables.prepare_areas, feature=f"ICAR by `factor`, {MANY_LATENTS}"
    ),
    "grsm_latent_reg_irt": Case("rating_scale", "science_irt", tables.prepare_responses, feature=SUM_TO_ZERO),
    "hierarchical_gp": Case(
        "state_votes", "state_wide_presidential_votes", tables.prepare_state_votes, feature="a GP for each group"
    ),
}

UNSCORED = {
    "2pl_latent_reg_irt": Case("ability_regression", "fims_Aus_Jpn_irt", tables.prepare_ability_covariates),
    "bones_model": Case("bone_age", "bones_data", tables.prepare_bones),
    "covid19imperial_v2": Case("renewal_epidemic", "ecdc0401", tables.prepare_deaths, ("covid19imperial_v3",)),
    "dogs_nonhierarchical": Case("avoidance_by_dog", "dogs", tables.prepare_dogs),
    "dugongs_model": Case("growth_curve", "dugongs_data"),
    "election88_full": Case("polls", "election88", variants=("pilots",)),
    "GLMM_Poisson_model": Case("overdispersed_trend", "GLMM_Poisson_data", variants=("GLM_Poisson_model",)),
    "gpcm_latent_reg_irt": Case("partial_credit", "timssAusTwn_irt", tables.prepare_partial_credit),
    "hier_2pl": Case("correlated_items", "sat", tables.prepare_responses),
    "hmm_gaussian": Case("hmm_gaussian", "hmm_gaussian_simulated", tables.prepare_series),
    "iohmm_reg": Case("gated_regressions", "iohmm_reg_simulated", lambda d: {"next_u": np.roll(d["u"], -1, axis=0)}),
    "irt_2pl": Case("item_response", "irt_2pl", lambda d: tables.melt(d["y"], "item", "person", "y")),
    "kronecker_gp": Case("correlated_gps", "synthetic_grid_RBF_kernels", tables.prepare_grid),
    "ldaK2": Case("topics", "three_docs1200", tables.prepare_words),
    "ldaK5": Case("topics", "prideprejudice_chapter", tables.prepare_words),
    "logistic_regression_rhs": Case("horseshoe", "ovarian", lambda d: {"GLOBAL_SCALE": d["scale_global"]}),
    "losscurve_sislob": Case("loss_development", "loss_curves", tables.prepare_losses),
    "lsat_model": Case("rasch", "lsat_data", tables.prepare_exam),
    "M0_model": Case("captures_constant", "M0_data", lambda d: {"captures": d["y"].sum(axis=1)}),
    "Mh_model": Case("captures_individual", "Mh_data", lambda d: {"captures": d["y"]}),
    "Mtbh_model": Case(
        "captures_by_occasion",
        "Mtbh_data",
        lambda d: {f"y{occasion}": column for occasion, column in enumerate(d["y"].T, 1)},
        ("Mb_model", "Mt_model", "Mth_model"),
    ),
    "multi_occupancy": Case("species_occupancy", "butterfly", tables.prepare_species),
    "nn_rbm1bJ10": Case("neural_network", "mnist_100", lambda d: {"digit": d["y"] - 1}),
    "normal_mixture_k": Case("normal_mixture", "normal_5", variants=("normal_mixture",)),
    "prophet": Case("changepoint_trend", "rstan_downloads", lambda d: {"CHANGEPOINTS": d["t_change"]}),
    "radon_variable_intercept_slope_centered": Case("radon_by_county", "radon_mn", variants=_RADON_VARIANTS),
    "seeds_centered_model": Case("germination", "seeds_data", lambda d: {"plate": tables.number_rows(d["n"])}),
    "sir": Case(
        "waterborne_epidemic", "sir", lambda d: {"day": d["t"], "bacteria": d["B_hat"], "cases": d["stoi_hat"]}
    ),
    "soil_incubation": Case("soil_carbon", "soil_carbon", lambda d: {"days": d["ts"], "released": d["eCO2mean"]}),
    "state_space_stochastic_level_stochastic_seasonal": Case("seasonal_level", "uk_drivers", tables.prepare_series),
    "surgical_model": Case(
        "hospitals",
        "surgical_data",
        lambda d: {"hospital": tables.number_rows(d["n"])},
        ("GLMM1_model", "seeds_model", "seeds_stanified_model"),
    ),
    "Survey_model": Case("survey", "Survey_data"),
}

SCORED = WITH_REFERENCE_DRAWS | WITH_NUMPYRO_REFERENCE
CASES = SCORED | UNSCORED
UNSUPPORTED = {"nn_rbm1bJ100": "78,400 weights in one matrix and 60,000 rows are past the limits"}
