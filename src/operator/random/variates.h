#pragma once

#include "plait/extension/kernel.h"

/// Variates that are drawn by rejection, which takes a varying count of random numbers. The inputs
/// are row-major float64 of one shape: a uniform value that seeds each element's own generator, and
/// then the parameters. A parameter out of its range throws.
namespace plait::cpu {

void gamma_kernel(const KernelCall& call);
void poisson_kernel(const KernelCall& call);
void binomial_kernel(const KernelCall& call);

}  // namespace plait::cpu
