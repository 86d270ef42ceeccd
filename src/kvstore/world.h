#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "backend/transport.h"
#include "kvstore/control.h"
#include "kvstore/statistics.h"
#include "kvstore/weighing.h"
#include "plait/function_ref.h"
#include "tensor/collective.h"

namespace plait::kvstore {

/// What a collective is about, such as "key 'w'". It is asked each time that one is pushed.
using Subject = std::function<std::string()>;

/// The ranks of this process's job. It lives as long as the process.
///
/// Collectives are pushed, and do not wait. Every rank must push the same ones in the same order,
/// or the job ends. If one rank's operand has failed, so has every rank's result.
class World {
 public:
  /// Joins the job at the first call, which waits for the others.
  static World& join();
  /// Null until then.
  static World* joined();
  /// For stores that have this process to themselves.
  static World& alone();

  [[nodiscard]] const Job& job() const { return job_; }

  /// All the stores of a job share these.
  [[nodiscard]] Weighing& weighing() { return weighing_; }
  [[nodiscard]] ChangedStatistics& statistics() { return statistics_; }

  /// These work in place, on a row-major tensor that no other library can reach.
  /// The dtype is float32, float64 or int64.
  void all_reduce(const Tensor& x, Subject subject);
  void broadcast(const Tensor& x, Subject subject, int root = 0);
  /// Each rank brings its `share_of` the elements.
  void all_gather(const Tensor& x, Subject subject);
  /// Ends the job unless this float64 on the CPU is about the same on all ranks. `complaint` says
  /// what that means.
  void require_close(const Tensor& x, const std::string& subject, const std::string& complaint);
  /// Any other collective. `move` does its work once the ranks have agreed.
  using Move = std::function<void(Transport& transport, const Buffer& buffer)>;
  void push(std::string_view name, const Tensor& x, Subject subject, Move move);
  /// Adds up a few numbers in one round trip. `offer` returns this rank's, and `take` gets their
  /// sums, in which a shorter list counts as zeros. Both work on `x`, which is on the CPU.
  struct SmallSum {
    std::function<std::vector<double>(const Buffer& buffer)> offer;
    std::function<void(const Buffer& buffer, std::span<const double> sums)> take;
  };
  void add_up(std::string_view name, const Tensor& x, Subject subject, SmallSum sum);
  /// Each rank's text, by rank. It waits.
  std::vector<std::string> gather_texts(const std::string& own, const std::string& subject);
  /// Returns once every rank has called it, and this one's earlier collectives have run.
  void barrier();

  struct Range {
    std::int64_t begin;
    std::int64_t end;
  };
  /// The part of `count` things that falls to a rank. The first ranks get one more than the last.
  [[nodiscard]] Range share_of(std::int64_t count, int rank) const;

  /// True once a collective has failed, or been refused, because the job has ended.
  [[nodiscard]] bool has_raised_its_end() const { return has_raised_its_end_; }
  [[nodiscard]] bool has_ended() const;

  /// Ends the job for all. `deed` is what this rank did.
  void abort(const std::string& deed);

 private:
  class Exchange;

  explicit World(Job job);
  Transport& transport_for(Device device);
  [[nodiscard]] Peers peers();
  void stop_transports();
  void throw_if_ended() const;
  void noting_end(FunctionRef<void()> throws_at_end) const;
  void leave();

  const Job job_;
  const int process_;
  mutable std::atomic<bool> has_raised_its_end_ = false;
  CollectiveLane lane_;
  Weighing weighing_{*this};
  ChangedStatistics statistics_;

  /// It guards the transports.
  std::mutex mutex_;
  std::unique_ptr<Transport> for_host_;
  std::unique_ptr<Transport> for_gpu_;
  Device gpu_;
  /// Null in a world of one.
  std::unique_ptr<Control> control_;
};

}  // namespace plait::kvstore
