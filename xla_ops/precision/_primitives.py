"""The primitives that have no record, but are known to hide no matrix product.

An audit reports any other primitive without a record as code that it cannot see into.
"""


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
    clz complex igamma_grad_a mulhi nextafter population_count

    from_edtype to_edtype

    dim_as_value dimension_size dynamic_update_slice_async_done dynamic_update_slice_async_start
    lu_pivots_to_permutation shape_assertion zeros_like

    approx_top_k fft reduce reduce_window select_and_scatter

    random_gamma random_gamma_grad random_poisson rng_uniform

    all_gather all_gather_done all_gather_invariant all_gather_reduced all_gather_reduced_start
    all_gather_start all_to_all all_to_all_done all_to_all_start compute_on_done pbroadcast
    pbroadcast_done pbroadcast_dynamic pbroadcast_start pmax pmax_scatter pmin pmin_scatter ppermute
    ppermute_done ppermute_start precv preduced psend psum psum_done psum_invariant
    psum_invariant_start psum_start pvary ragged_all_to_all reduce_scatter reduce_scatter_done
    reduce_scatter_start reduced_vary_cast reduced_vary_cast_p unreduced_pmax unreduced_pmin
    unreduced_psum unreduced_psum_start unreduced_reduce_scatter unreduced_reduce_scatter_start
    vary_unreduced_cast vary_unreduced_cast_p

    after_all check create_token dce_sink debug_callback debug_print inspect_sharding tie
    unreachable

    accum_grad_in_ref addupdate create_linear empty_ref free_ref freeze get new_ref pin swap unpin
    with_memory_space_constraint

    add_dependency async_load async_prefetch async_store_smem atomic_cas atomic_rmw barrier_arrive
    barrier_wait bitcast copy_gmem_to_smem copy_smem_to_gmem dma_start dma_wait einshape_lo
    get_global layout_cast load masked_cummax masked_cummin masked_cumsum masked_load masked_sort
    masked_swap mgpu_atomic_store pack pack_elementwise roll stochastic_round store trace_value
    unpack unpack_elementwise

    bcoo_extract bcoo_fromdense bcoo_sort_indices bcoo_sum_duplicates bcoo_todense bcoo_transpose
    bcsr_extract bcsr_fromdense bcsr_todense coo_fromdense coo_todense csr_fromdense csr_todense
    todense
""")
