"""The quick tier of the tests, which `make test` runs."""

import re

# Tests that are slow since they cover the whole catalogue, every input or real processes, and a
# pattern for the ones among them that the quick tier keeps.
THOROUGH = {
    r"CatalogueTest::test_conforms": r"_(neg|sqrt)$",
    r"WrongOnPurposeTest": r"_(add_int32|exp_\w+|less_float32|logical_and_bool)$",
    r"GrossErrorTest::test_fails_in_the_region": r"_\d?\d_\w+_jit$",
    r"SmallFaultTest::test_is_not_hidden": r"_(gammainc|polygamma)_jit$",
    r"SmallFaultTest::test_is_told": r"size[04]$",
    r"GrossErrorTest::test_fails_at_the_layout": r"_(reduce_max_float32|cumsum_bfloat16)$",
    r"reductions_test.py::SpoiledTest": r"_(sum_float32|argmax_int32)$",
    r"reductions_test.py::ArrayDraftTest": r"0$",
    r"KernelsTest::test_(common|layers)": r"common_(sum|softmax)_",
    r"test_a_sound_kernel_has_no_causes|test_names_the_line": r"_(online|focal_loss)$",
    r"test_a_product_s_error_is_not|test_one_sweep_uses_all|beside_a_kink_is_a_fault": None,
    r"test_the_source_and_the_amplifier|references/(arrays|pallas)_test.py": r"r0$|[rR]efus",
    r"test_a_transformer|pallas_attention_test|test_resume_after_kill": None,
    r"deviations_test.py::DraftTest": r"[02]$",
    r"CatalogueSuiteTest|runs_alone|ClusterTest|test_resume_after_ctrl_c": None,
    r"ReportedFaultsTest|test_a_quick_check_tries_contexts": None,
    r"test_a_fault_in_the_tail_at_one_size|test_the_command_line_writes_a_picture": r"1$",
    r"test_results_stay_with_their_inputs": r"[02468]$",
    r"UnpromptedTest::test_a_(pole|large_exponent|result_out|signed_zero)": r"[a-z]0$",
    r"binary_ops_test.py::(?!Generator)": r"AddTest::test_(float32|int32)|LessTest::test_float16",
    r"EveryOpTest|reference_test.py::FormsAgreeTest": r"_(add|exp|pow|zeta)(_|$)",
    r"test_a_network_and_its_gradients|test_recognises_each_emulation": r"[a-z]0$",
    r"formulas_test.py::(SweepTest::test_the_device|FormsAgreeTest::test_act)": r"_silu$",
    r"AllOfFloat32Test|fast_exp_test|test_numpys_own|docs_test.py": r"README|_exp$",
    r"PathsAgreeTest::test_every_op": r"_(exp|floor)_float32$",
    r"PathsAgreeTest::test_(blocks_that_are_wrong|pairs)": r"[a-z]0$",
    r"regimes_test.py::EstimatesTest::test_a_(text|rand)": r"_(softplus|mish_slope)$|formula[0-3]$",
    r"rows_test.py::PairsTest|regimes_test.py::PlantedTest": r"[a-z]1$",
    r"test_no_neighbour_is_nearer|test_each_spelling": r"_(mish|logaddexp)_float32$",
    r"recording_test.py::ProjectTest": r"imports_no_jax",
    r"test_a_crash_and_a_hang_cost_one_case|reproducible_model|test_explicit_sharding": None,
    r"test_it_is_held_to_half|test_a_slope_is_near|test_fast_math_changes": r"_(exp|div)$",
    r"test_on_other_backends|test_a_quotient_in_each|test_on_arrays_both_ways": r"[a-z]0$",
    r"test_a_closed_pipe|test_a_full_disk|test_a_crash_and_a_hang": r"pipe0$",
}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the thorough tests")


def pytest_collection_modifyitems(config, items):
    def is_quick(item):
        return all(
            kept and re.search(kept, item.nodeid)
            for slow, kept in THOROUGH.items()
            if re.search(slow, item.nodeid)
        )

    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)
