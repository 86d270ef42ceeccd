#pragma once

/// LU factors with row exchanges, as LAPACK's `getrf` and `getrs` have them. Matrices are dense and
/// column-major. Up to about a hundred rows, plain elimination is quicker than the library.
namespace plait::cpu {

/// In place. `pivots` count from 1. Returns false if a pivot is 0.
bool factor_lu(int order, double* matrix, int* pivots);
/// Replaces each of `count` columns by the solution for it.
void solve_lu(int order, const double* factors, const int* pivots, double* columns, int count);

/// The same for one triangle of a matrix, with no 0 on its diagonal.
void solve_triangle(int order, const double* matrix, bool is_upper, double* columns, int count);

}  // namespace plait::cpu
