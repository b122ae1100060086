"""Matrix decompositions and solvers, with the conventions of LAPACK, which JAX calls on CPUs."""
