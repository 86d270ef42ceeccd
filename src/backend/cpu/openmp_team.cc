#include "backend/cpu/openmp_team.h"

#include <omp.h>

#include <algorithm>

namespace plait::cpu {

int granted_threads(int wanted) {
  if (wanted == 1 || omp_in_parallel() != 0 || omp_get_max_active_levels() == 0) return 1;
  return std::min(wanted, omp_get_thread_limit());
}

FullTeams::FullTeams() : was_dynamic_(omp_get_dynamic() != 0) {
  if (was_dynamic_) omp_set_dynamic(0);
}

FullTeams::~FullTeams() {
  if (was_dynamic_) omp_set_dynamic(1);
}

}  // namespace plait::cpu
