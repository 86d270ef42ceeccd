#pragma once

/// oneDNN and OpenBLAS divide work among as many threads as they ask OpenMP for. If the team is
/// smaller, part of the work is never done, or a thread waits for a missing one. A kernel must
/// therefore ask only for a team that it is certain to get.
namespace plait::cpu {

/// The most threads, up to `wanted`, that OpenMP grants the calling thread under `FullTeams`.
/// Inside a parallel region that is one.
int granted_threads(int wanted);

/// Turns off OpenMP's dynamic adjustment of team sizes on this thread, for a scope.
class FullTeams {
 public:
  FullTeams();
  ~FullTeams();
  FullTeams(const FullTeams&) = delete;
  FullTeams& operator=(const FullTeams&) = delete;

 private:
  bool was_dynamic_;
};

}  // namespace plait::cpu
