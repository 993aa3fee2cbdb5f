import pytest

import ppl_pfn

STORES = "store,x,y\n" + "".join(f"{s},{x},{k + (k + 1) * x}\n" for k, s in enumerate("abc") for x in range(4))


def test_ppc_and_sensitivity_write_the_tables_of_the_api(cli):
    fit = ppl_pfn.load("line.ppl").fit("data.csv")
    outcome = cli("ppc", "line.ppl", "data.csv", "--format", "csv")
    assert outcome.code == 0
    assert outcome.column("p_value") == pytest.approx(ppl_pfn.check_predictive(fit).p_values)
    outcome = cli("sensitivity", "line.ppl", "data.csv", "--format", "csv", "--prior", "slope")
    assert outcome.code == 0 and "Scaled the priors of 'slope'." in outcome.err
    assert outcome.column("prior") == pytest.approx(ppl_pfn.check_sensitivity(fit, ["slope"]).prior)


def test_compare_leaves_out_a_column_that_no_program_reads(cli, write):
    write("stores.csv", STORES + "c,9,\n")
    outcome = cli("compare", "line.ppl", "stores.csv", "--leave-out", "store", "--format", "csv")
    expected = ppl_pfn.compare([ppl_pfn.load("line.ppl").fit("stores.csv")], leave_out=list("aaaabbbbccccc"))
    assert outcome.column("refits") == [3]
    assert outcome.column("elpd") == pytest.approx(expected.elpd)


def test_posterior_by_writes_the_groups_that_can_be_fitted(cli, write):
    write("stores.csv", STORES + "d,one,1\n")
    outcome = cli("posterior", "line.ppl", "stores.csv", "--by", "store", "--workers", 1, "--format", "csv")
    assert outcome.code == 1 and "store 'd'" in outcome.err
    assert [row["store"] for row in outcome.rows] == list("aabbcc")
    assert outcome.column("mean") == pytest.approx([0, 1, 1, 2, 2, 3], abs=0.05)
