"""Which of JAX's primitives multiply matrices. One that is not listed may hide a product."""

PRODUCTS = {
    "dot_general": "dot",
    "dot_general_ext": "dot",
    "conv_general_dilated": "convolution",
    "ragged_dot_general": "ragged dot",
    "scaled_dot": "scaled dot",
    "scaled_matmul": "scaled dot",
    "scaled_matmul_wrapper": "scaled dot",
}


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These run in LAPACK or its like, in the dtype of their operands, whatever the mode.
LINEAR_ALGEBRA = _names("""
    cholesky cholesky_update eig eigh geqp3 geqrf hessenberg householder_product lu ormqr qr schur
    svd symmetric_product triangular_solve tridiagonal tridiagonal_solve
""")

# Those that take and give only integers and keys need no entry. In order: elementwise; casts; shapes
# and indices; reductions; random numbers; collectives; markers; references; Pallas; sparse formats.
NO_PRODUCT = _names("""
    abs acos acosh acospi add add_any and asin asinh asinpi atan atan2 atan2pi atanh atanpi
    bessel_i0e bessel_i1e cbrt ceil clamp clz complex conj cos cosh cospi digamma div eq eq_to erf
    erf_inv erfc exp exp2 exp2m1 expm1 floor fma fmuladd ge gt igamma igamma_grad_a igammac imag
    integer_pow is_finite le le_to lgamma log log1p log2 log2p1 logistic lt lt_to max min mul mulhi
    ne neg nextafter not one_minus_square or polygamma polynomial population_count pow real
    regularized_incomplete_beta rem round rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh sinpi sqrt square sub tan tanh tanpi xor zeta

    bitcast_convert_type convert_element_type from_edtype reduce_precision to_edtype
    xla_ops_round_significand

    broadcast_in_dim concatenate dim_as_value dimension_size dynamic_slice dynamic_update_slice
    dynamic_update_slice_async_done dynamic_update_slice_async_start empty empty2 gather iota
    lu_pivots_to_permutation pad reshape rev scatter scatter-add scatter-max scatter-min scatter-mul
    scatter-sub shape_assertion slice split squeeze stack tile transpose unstack zeros_like

    approx_top_k argmax argmin cumlogsumexp cummax cummin cumprod cumsum fft reduce reduce_and
    reduce_max reduce_min reduce_or reduce_prod reduce_sum reduce_window reduce_window_max
    reduce_window_min reduce_window_sum reduce_xor select_and_gather_add select_and_scatter
    select_and_scatter_add sort top_k

    random_gamma random_gamma_grad random_poisson rng_uniform

    all_gather all_gather_done all_gather_invariant all_gather_reduced all_gather_reduced_start
    all_gather_start all_to_all all_to_all_done all_to_all_start compute_on_done device_put
    layout_constraint pbroadcast pbroadcast_done pbroadcast_dynamic pbroadcast_start pmax
    pmax_scatter pmin pmin_scatter ppermute ppermute_done ppermute_start precv preduced psend psum
    psum_done psum_invariant psum_invariant_start psum_start pvary ragged_all_to_all reduce_scatter
    reduce_scatter_done reduce_scatter_start reduced_vary_cast reduced_vary_cast_p relayout reshard
    sharding_constraint unreduced_pmax unreduced_pmin unreduced_psum unreduced_psum_start
    unreduced_reduce_scatter unreduced_reduce_scatter_start vary_unreduced_cast
    vary_unreduced_cast_p

    after_all check copy create_token dce_sink debug_callback debug_print inspect_sharding name
    optimization_barrier stage stop_gradient tie unreachable xla_metadata_value

    accum_grad_in_ref addupdate broadcast_to create_linear empty_ref free_ref freeze get new_ref pin
    swap unpin with_memory_space_constraint

    add_dependency async_load async_prefetch async_store_smem atomic_cas atomic_rmw barrier_arrive
    barrier_wait bitcast copy_gmem_to_smem copy_smem_to_gmem dma_start dma_wait einshape_lo
    get_global layout_cast load masked_cummax masked_cummin masked_cumsum masked_load masked_sort
    masked_swap mgpu_atomic_store pack pack_elementwise reciprocal roll stochastic_round store
    trace_value unpack unpack_elementwise

    bcoo_extract bcoo_fromdense bcoo_sort_indices bcoo_sum_duplicates bcoo_todense bcoo_transpose
    bcsr_extract bcsr_fromdense bcsr_todense coo_fromdense coo_todense csr_fromdense csr_todense
    todense
""")
