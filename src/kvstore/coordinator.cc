#include "kvstore/coordinator.h"

#include <list>
#include <map>
#include <vector>

#include "core/fail.h"
#include "kvstore/connection.h"
#include "kvstore/handshake.h"

namespace plait::kvstore {
namespace {

using wire::Message;

class Coordinator {
 public:
  Coordinator(const Job& job, Socket own)
      : job_(job), listener_(Socket::listen(job.coordinator)), ranks_(job.size) {
    ranks_[0].connection.emplace(std::move(own), Connection::kMostBytes);
  }

  void run(const std::stop_token& stop) {
    while (!stop.stop_requested() && cause_.empty()) {
      wait();
      now_ = clock_.read();
      if (listener_) admit();
      for (int rank = 0; rank < job_.size; ++rank) serve(rank);
      watch();
    }
    Message abort;
    abort.set_abort(cause_.empty() ? "rank 0 gave up before all ranks had joined" : cause_);
    tell_all(abort);
    // Closing a socket that has unread bytes could lose the message on its way.
    listener_.reset();
    while (!stop.stop_requested()) {
      wait();
      for (Rank& rank : ranks_) {
        while (rank.connection && rank.connection->receive()) {
        }
      }
    }
  }

 private:
  struct Stranger {
    Connection connection;
    Seconds arrived;
    std::string challenge;
  };
  struct Rank {
    std::optional<Connection> connection;
    std::optional<std::string> host;
    Seconds heard{0};
    std::optional<wire::Proposal> proposal;
    std::uint64_t finished = 0;
  };

  void wait() {
    std::vector<pollfd> interests;
    if (listener_) interests.push_back({listener_->number(), POLLIN, 0});
    if (!listener_) strangers_.clear();
    for (const Stranger& stranger : strangers_) interests.push_back(stranger.connection.interest());
    for (Rank& rank : ranks_) {
      if (!rank.connection) continue;
      rank.connection->flush();
      interests.push_back(rank.connection->interest());
    }
    poll(interests.data(), interests.size(), kTick.count());
  }

  /// `plait launch` finds the rank to blame by the words of these causes (causes.py).
  void end(std::string cause) {
    if (cause_.empty()) cause_ = std::move(cause);
  }

  /// Rank 0 comes last, as its process may exit on hearing.
  void tell_all(const Message& message) {
    for (auto rank = ranks_.rbegin(); rank != ranks_.rend(); ++rank) {
      if (rank->connection) rank->connection->send(message);
    }
  }

  [[nodiscard]] std::string name_of(int rank) const {
    const std::optional<std::string>& host = ranks_[rank].host;
    return host ? fmt::format("rank {} (at {})", rank, *host) : fmt::format("rank {}", rank);
  }

  /// Such as "rank 2, rank 5".
  template <class Test>
  [[nodiscard]] std::string names_of(const Test& test) const {
    constexpr int kMostNamed = 8;
    std::string names;
    int count = 0;
    for (int rank = 0; rank < job_.size; ++rank) {
      if (test(ranks_[rank]) && ++count <= kMostNamed)
        names += (count > 1 ? ", " : "") + name_of(rank);
    }
    return count > kMostNamed ? fmt::format("{} and {} more", names, count - kMostNamed) : names;
  }

  void admit() {
    constexpr std::size_t kMostStrangers = 256;
    constexpr Seconds kTimeForHello{10};
    while (strangers_.size() < kMostStrangers) {
      std::optional<Socket> socket = listener_->accept();
      if (!socket) break;
      Message message;
      message.set_challenge(new_challenge());
      strangers_.push_back(
          {Connection(std::move(*socket), Connection::kMostFirstBytes), now_, message.challenge()});
      strangers_.back().connection.send(message);
    }
    strangers_.remove_if([&](Stranger& stranger) {
      const std::optional<Message> message = stranger.connection.receive();
      if (message && message->has_hello()) greet(stranger, message->hello());
      return message || !stranger.connection.is_open() || now_ - stranger.arrived > kTimeForHello;
    });
    // A flood of silent connections must not keep a rank out.
    if (strangers_.size() == kMostStrangers) strangers_.pop_front();
    if (std::ranges::all_of(ranks_, [](const Rank& rank) { return rank.connection.has_value(); }))
      welcome();
  }

  void greet(Stranger& stranger, const wire::Hello& hello) {
    Connection& connection = stranger.connection;
    const auto proof_by = [&](Prover prover) {
      return make_proof(prover, job_.token, stranger.challenge, hello);
    };
    Message answer;
    if (!proofs_match(hello.proof(), proof_by(Prover::kRank))) {
      answer.set_turned_away(hello.protocol() == kProtocol
                                 ? "its PLAIT_TOKEN is not that job's"
                                 : "it runs another release of Plait than rank 0");
      return connection.send(answer);
    }
    answer.set_proof(proof_by(Prover::kCoordinator));
    connection.send(answer);
    if (hello.restart() != static_cast<std::uint32_t>(job_.restart)) {
      answer.set_try_again(true);
    } else if (const std::string misfit = misfit_of(hello); !misfit.empty()) {
      end(misfit);
      answer.set_turned_away(misfit);
    } else {
      Rank& rank = ranks_[hello.rank()];
      rank.host = connection.socket().outside_address(/*of_peer=*/true);
      rank.connection.emplace(std::move(connection)).most_bytes = Connection::kMostBytes;
      rank.heard = now_;
      return;
    }
    connection.send(answer);
  }

  [[nodiscard]] std::string misfit_of(const wire::Hello& hello) const {
    if (hello.protocol() != kProtocol) {
      return fmt::format("rank {} runs another release of Plait than rank 0", hello.rank());
    }
    if (hello.size() != ranks_.size() || hello.rank() >= ranks_.size()) {
      return fmt::format("rank {} was told of {} ranks, and rank 0 of {}", hello.rank(),
                         hello.size(), job_.size);
    }
    return ranks_[hello.rank()].connection ? fmt::format("two processes are rank {}", hello.rank())
                                           : "";
  }

  void welcome() {
    listener_.reset();
    // Those on this host take the address by which another host has reached it.
    std::string own = "127.0.0.1";
    for (const Rank& rank : ranks_)
      own = rank.connection->socket().outside_address(false).value_or(own);
    for (Rank& rank : ranks_) {
      Message message;
      message.set_welcome(rank.host.value_or(own));
      rank.connection->send(message);
    }
  }

  void serve(int number) {
    Rank& rank = ranks_[number];
    if (!rank.connection) return;
    while (const std::optional<Message> message = rank.connection->receive()) {
      rank.heard = now_;
      if (message->has_progress()) rank.finished = message->progress();
      if (message->has_proposal()) consider(number, message->proposal());
      if (message->has_post()) board_[message->post().key()] = *message;
      if (message->has_fetch()) fetches_.emplace_back(number, message->fetch());
      if (message->has_leave() && !leaver_) leaver_ = number;
      if (message->has_abort()) end(fmt::format("{} {}", name_of(number), message->abort()));
    }
    if (!rank.connection->is_open())
      end(fmt::format("{} has died, or its connection has broken", name_of(number)));
  }

  void consider(int number, const wire::Proposal& proposal) {
    if (proposals_++ == 0) {
      first_proposer_ = number;
      first_proposed_ = now_;
    }
    const wire::Proposal& first =
        ranks_[first_proposer_].proposal ? *ranks_[first_proposer_].proposal : proposal;
    if (proposal.description() != first.description() || proposal.sequence() != first.sequence()) {
      return end(fmt::format("the ranks disagree on collective {}: {} is at {}, but {} is at {}",
                             first.sequence(), name_of(first_proposer_), first.description(),
                             name_of(number), proposal.description()));
    }
    ranks_[number].proposal = proposal;
    if (proposals_ < job_.size || !cause_.empty()) return;
    Message message;
    wire::Verdict& verdict = *message.mutable_verdict();
    auto& sums = *verdict.mutable_sums();
    for (int rank = job_.size - 1; rank >= 0; --rank) {
      const auto own = std::exchange(ranks_[rank].proposal, std::nullopt).value_or(proposal);
      if (!own.failure().empty())
        verdict.set_failure(fmt::format("on {}: {}", name_of(rank), own.failure()));
      sums.Resize(std::max(sums.size(), own.summands_size()), 0);
      for (int i = 0; i < own.summands_size(); ++i) sums[i] += own.summands(i);
    }
    proposals_ = 0;
    ++agreed_;
    tell_all(message);
  }

  void watch() {
    std::erase_if(fetches_, [&](const auto& fetch) {
      const auto entry = board_.find(fetch.second);
      if (entry != board_.end()) ranks_[fetch.first].connection->send(entry->second);
      return entry != board_.end();
    });
    // Its sockets close when it exits, so the others must have finished with them.
    if (leaver_ &&
        std::ranges::all_of(ranks_, [&](const Rank& rank) { return rank.finished >= agreed_; })) {
      end(fmt::format("{} has exited, after {} collectives", name_of(*leaver_), agreed_));
    }
    if (now_ - last_tick_ < kTick) return;
    last_tick_ = now_;
    Message alive;
    alive.set_progress(agreed_);
    tell_all(alive);
    const std::string silent = names_of([&](const Rank& rank) {
      return rank.connection && now_ - rank.heard > job_.silence_limit();
    });
    if (!silent.empty()) {
      end(fmt::format("{} stalled: nothing was heard for {} s", silent,
                      job_.silence_limit().count()));
    } else if (listener_ && now_ > job_.timeout) {
      end(fmt::format("{} did not join within {} s (PLAIT_TIMEOUT)",
                      names_of([](const Rank& rank) { return !rank.connection; }),
                      job_.timeout.count()));
    } else if (proposals_ > 0 && now_ - first_proposed_ > job_.timeout) {
      end(fmt::format("{} stalled: the others waited for {} s (PLAIT_TIMEOUT) at {}",
                      names_of([](const Rank& rank) { return !rank.proposal; }),
                      job_.timeout.count(), ranks_[first_proposer_].proposal->description()));
    }
  }

  const Job job_;
  AwakeClock clock_;
  Seconds now_{0};
  Seconds last_tick_{0};
  std::optional<Socket> listener_;
  std::list<Stranger> strangers_;
  std::vector<Rank> ranks_;

  /// Those for the next collective.
  int proposals_ = 0;
  int first_proposer_ = 0;
  Seconds first_proposed_{0};
  std::uint64_t agreed_ = 0;

  std::map<std::string, Message> board_;
  std::vector<std::pair<int, std::string>> fetches_;
  std::optional<int> leaver_;
  /// Why the job has ended.
  std::string cause_;
};

}  // namespace

std::jthread start_coordinator(const Job& job, Socket own) {
  return std::jthread([coordinator = std::make_unique<Coordinator>(job, std::move(own))](
                          const std::stop_token& stop) {
    block_signals_on_this_thread();
    coordinator->run(stop);
  });
}

}  // namespace plait::kvstore
