#include "kvstore/control.h"

#include <condition_variable>
#include <map>
#include <mutex>

#include "core/fail.h"
#include "engine/host.h"
#include "kvstore/connection.h"
#include "kvstore/coordinator.h"
#include "kvstore/handshake.h"

namespace plait::kvstore {
namespace {

using Lock = std::unique_lock<std::mutex>;
using wire::Message;

constexpr std::size_t kLongestText = 4000;

/// From the first try to reach the coordinator until its welcome.
class Rendezvous {
 public:
  Rendezvous(const Job& job, std::jthread& coordinator) : job_(job) {
    prepare_handshakes();
    if (job.rank != 0) return;
    auto [near, far] = Socket::pair();
    // Both ends are in this process, so they need no handshake.
    connection.emplace(std::move(near), Connection::kMostBytes);
    is_trusted_ = true;
    coordinator = start_coordinator(job, std::move(far));
  }

  /// Blocks only briefly. Returns whether all ranks have joined.
  bool advance() {
    const Seconds now = clock_.read();
    if (!connection) {
      if (now > job_.timeout) {
        fail(ErrorKind::kRuntime,
             "rank {} did not reach rank 0 at {} within {} s (PLAIT_TIMEOUT): {}", job_.rank,
             job_.coordinator.text(), job_.timeout.count(), problem_);
      }
      std::optional<Socket> socket = Socket::connect(job_.coordinator, problem_);
      socket ? open(std::move(*socket)) : std::this_thread::sleep_for(engine::kInterruptPeriod);
      heard_ = now;
      return false;
    }
    pollfd interest = connection->interest();
    poll(&interest, 1, engine::kInterruptPeriod.count());
    while (const std::optional<Message> message = connection->receive()) {
      if (message->has_turned_away()) {
        fail(ErrorKind::kRuntime, "the job at {} turned rank {} away: {}", job_.coordinator.text(),
             job_.rank, message->turned_away());
      }
      heard_ = now;
      if (!is_trusted_) {
        shake_hands(*message);
      } else if (take(*message)) {
        return true;
      }
    }
    if (is_admitted_ && (!connection->is_open() || now - heard_ > job_.silence_limit())) {
      fail(ErrorKind::kRuntime, "rank 0 has died or stalled before all ranks had joined");
    }
    if (!connection->is_open() || now - heard_ > job_.silence_limit()) {
      problem_ = "what listens there is not this start of the job";
      connection.reset();
      std::this_thread::sleep_for(engine::kInterruptPeriod);
    }
    return false;
  }

  std::optional<Connection> connection;
  std::string address;

 private:
  void open(Socket socket) {
    connection.emplace(std::move(socket), Connection::kMostFirstBytes);
    expected_proof_.clear();
    is_trusted_ = false;
  }

  void shake_hands(const Message& message) {
    if (expected_proof_.empty() && message.has_challenge()) return say_hello(message.challenge());
    if (expected_proof_.empty() || !proofs_match(message.proof(), expected_proof_)) {
      fail(ErrorKind::kRuntime,
           "rank {} reached {}, but what listens there did not prove that it has this job's "
           "PLAIT_TOKEN",
           job_.rank, job_.coordinator.text());
    }
    is_trusted_ = true;
    connection->most_bytes = Connection::kMostBytes;
  }

  void say_hello(const std::string& challenge) {
    Message message;
    wire::Hello& hello = *message.mutable_hello();
    hello.set_protocol(kProtocol);
    hello.set_rank(job_.rank);
    hello.set_size(job_.size);
    hello.set_restart(job_.restart);
    hello.set_challenge(new_challenge());
    hello.set_proof(make_proof(Prover::kRank, job_.token, challenge, hello));
    expected_proof_ = make_proof(Prover::kCoordinator, job_.token, challenge, hello);
    connection->send(message);
  }

  bool take(const Message& message) {
    if (message.has_abort()) fail(ErrorKind::kRuntime, "{}", message.abort());
    if (message.has_progress()) {
      is_admitted_ = true;
      Message alive;
      alive.set_progress(0);
      connection->send(alive);
    }
    address = message.welcome();
    return message.has_welcome();
  }

  const Job& job_;
  AwakeClock clock_;
  Seconds heard_{0};
  /// What the other end must send as its proof. It is empty until this rank has said hello.
  std::string expected_proof_;
  bool is_trusted_ = false;
  bool is_admitted_ = false;
  std::string problem_;
};

class Line final : public Control {
 public:
  Line(Job job, std::function<void()> on_end) : job_(std::move(job)), on_end_(std::move(on_end)) {
    Rendezvous rendezvous(job_, coordinator_);
    engine::wait_until([&] { return rendezvous.advance(); });
    connection_.emplace(std::move(*rendezvous.connection));
    address_ = rendezvous.address;
    listener_ = std::jthread([this](const std::stop_token& stop) { listen(stop); });
  }

  [[nodiscard]] std::string address() const override { return address_; }

  std::optional<std::string> agree(const std::string& description,
                                   const std::optional<std::string>& failure,
                                   std::span<double> numbers) override {
    Lock lock(mutex_);
    Message message;
    wire::Proposal& proposal = *message.mutable_proposal();
    proposal.set_sequence(finished_);
    proposal.set_description(description.substr(0, kLongestText));
    proposal.set_failure(failure.value_or("").substr(0, kLongestText));
    proposal.mutable_summands()->Add(numbers.begin(), numbers.end());
    connection_->send(message);
    wait(lock, [this] { return verdict_.has_value(); });
    const wire::Verdict verdict = *std::exchange(verdict_, std::nullopt);
    if (!verdict.failure().empty()) return verdict.failure();
    std::copy_n(verdict.sums().begin(), std::min<std::size_t>(numbers.size(), verdict.sums_size()),
                numbers.begin());
    return std::nullopt;
  }

  void finish() override {
    const Lock lock(mutex_);
    ++finished_;
    report_progress();
  }

  void post(const std::string& key, const std::string& value) override {
    Message message;
    message.mutable_post()->set_key(key);
    message.mutable_post()->set_value(value);
    const Lock lock(mutex_);
    connection_->send(message);
  }

  std::string fetch(const std::string& key) override {
    Message message;
    message.set_fetch(key);
    Lock lock(mutex_);
    if (!board_.contains(key)) connection_->send(message);
    wait(lock, [&] { return board_.contains(key); });
    return board_[key];
  }

  [[nodiscard]] bool has_ended() const override {
    const Lock lock(mutex_);
    return cause_.has_value();
  }

  void throw_if_ended() const override {
    const Lock lock(mutex_);
    if (cause_) fail(ErrorKind::kRuntime, "{}", *cause_);
  }

  void abort(const std::string& deed, Seconds patience) override {
    Lock lock(mutex_);
    const auto has_ended = [this] { return cause_.has_value(); };
    if (changed_.wait_for(lock, patience, has_ended)) return;
    Message message;
    message.set_abort(deed.substr(0, kLongestText));
    connection_->send(message);
    // The answer shows that the others have been told.
    if (!changed_.wait_for(lock, Seconds(1), has_ended))
      end(lock, fmt::format("rank {} {}", job_.rank, deed));
  }

  void leave() override {
    Message message;
    message.set_leave(true);
    Lock lock(mutex_);
    connection_->send(message);
    changed_.wait_for(lock, job_.silence_limit(), [this] { return cause_.has_value(); });
  }

 private:
  void wait(Lock& lock, FunctionRef<bool()> has_come) {
    changed_.wait(lock, [&] { return has_come() || cause_; });
    if (!has_come()) fail(ErrorKind::kRuntime, "{}", *cause_);
  }

  void report_progress() {
    Message message;
    message.set_progress(finished_);
    connection_->send(message);
  }

  void end(Lock& lock, std::string cause) {
    if (cause_) return;
    cause_ = std::move(cause);
    changed_.notify_all();
    lock.unlock();
    on_end_();
    lock.lock();
  }

  void listen(const std::stop_token& stop) {
    block_signals_on_this_thread();
    AwakeClock clock;
    Seconds heard{0};
    Seconds reported{0};
    Lock lock(mutex_);
    while (!stop.stop_requested() && !cause_) {
      pollfd interest = connection_->interest();
      lock.unlock();
      poll(&interest, 1, kTick.count());
      lock.lock();
      const Seconds now = clock.read();
      connection_->flush();
      while (const std::optional<Message> message = connection_->receive()) {
        heard = now;
        if (message->has_verdict()) verdict_ = message->verdict();
        if (message->has_post()) board_[message->post().key()] = message->post().value();
        if (message->has_abort()) end(lock, message->abort());
        if (!message->has_progress()) changed_.notify_all();
      }
      if (!connection_->is_open()) end(lock, "rank 0 has died, or its connection has broken");
      if (now - heard > job_.silence_limit()) {
        end(lock, fmt::format("rank 0 stalled: nothing was heard for {} s",
                              job_.silence_limit().count()));
      }
      if (now - reported >= kTick) {
        reported = now;
        report_progress();
      }
    }
  }

  const Job job_;
  std::function<void()> on_end_;
  std::string address_;
  std::jthread coordinator_;

  /// It guards all below.
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Connection> connection_;
  std::uint64_t finished_ = 0;
  std::optional<wire::Verdict> verdict_;
  std::map<std::string, std::string> board_;
  std::optional<std::string> cause_;
  std::jthread listener_;
};

}  // namespace

std::unique_ptr<Control> Control::join(const Job& job, std::function<void()> on_end) {
  return std::make_unique<Line>(job, std::move(on_end));
}

}  // namespace plait::kvstore
