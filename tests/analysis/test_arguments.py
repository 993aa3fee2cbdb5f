import pytest

import ppl_pfn


@pytest.mark.parametrize("function", ["posterior", "explain", "suggest", "check", "to_datatree"])
def test_a_model_is_not_taken_for_a_fit(models, function):
    with pytest.raises(ppl_pfn.OptionError, match=f"`{function}` takes a Fit, .* not Model"):
        getattr(ppl_pfn, function)(models["line"])


@pytest.mark.parametrize("function", ["prior", "simulate"])
def test_a_fit_is_not_taken_for_its_prior(line_fit, function):
    with pytest.raises(ppl_pfn.OptionError, match=f"`{function}` takes a Model, .* not Fit"):
        getattr(ppl_pfn, function)(line_fit)


def test_compare_takes_a_collection_of_fits(models, line_fit):
    with pytest.raises(ppl_pfn.OptionError, match="in a list or a dict"):
        ppl_pfn.compare(line_fit, line_fit)
    with pytest.raises(ppl_pfn.OptionError, match="takes a Fit"):
        ppl_pfn.compare(models)


def test_a_picture_takes_only_the_fit_behind_its_prediction(models, line_fit, line_data):
    pytest.importorskip("matplotlib")
    prediction = line_fit.predict({"x": [0]})
    with pytest.raises(ppl_pfn.OptionError, match="fit=fit"):
        ppl_pfn.plot(prediction, line_fit)
    with pytest.raises(ppl_pfn.OptionError, match="another program"):
        ppl_pfn.plot(prediction, fit=models["flat"].fit(line_data))


def test_percentages_are_not_taken_for_levels(models):
    with pytest.raises(ppl_pfn.OptionError, match="between 0 and 1"):
        ppl_pfn.prior(models["coin"]).quantile([5, 95])
