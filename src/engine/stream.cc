#include "engine/stream.h"

#include <algorithm>

#include "core/process_mutex.h"
#include "engine/host.h"

namespace plait::engine {
namespace {

std::vector<Stream*>& streams() {
  static auto& list = *new std::vector<Stream*>;
  return list;
}

}  // namespace

void merge_into(StreamPositions& marks, StreamPosition mark) {
  for (StreamPosition& known : marks) {
    if (known.stream == mark.stream) {
      known.count = std::max(known.count, mark.count);
      return;
    }
  }
  marks.push_back(mark);
}

Stream& Stream::create(std::string name, DeviceQueue* queue) {
  const std::lock_guard lock(process_mutex());
  return *streams().emplace_back(new Stream(std::move(name), queue, streams().size()));
}

std::vector<Stream*> Stream::all() {
  const std::lock_guard lock(process_mutex());
  return streams();
}

void Stream::order_after(StreamPosition mark) {
  if (mark.stream == this || has_passed(mark)) return;
  if (queue_ == nullptr) {
    wait_in_place(mark);
    return;
  }
  const bool awaited = std::any_of(awaited_.begin(), awaited_.end(), [&](StreamPosition known) {
    return known.stream == mark.stream && known.count >= mark.count;
  });
  if (awaited) return;
  // Events are recorded on demand, at the other stream's tail, so work on one stream needs none.
  const StreamPosition tail = mark.stream->last_launch();
  queue_->wait(mark.stream->queue_->record());
  merge_into(awaited_, tail);
}

void Stream::wait_on_host(StreamPosition mark) { wait_with(mark, wait_until); }

void Stream::wait_in_place(StreamPosition mark) {
  wait_with(mark, [](FunctionRef<bool()> attempt) {
    while (!attempt()) {
    }
  });
}

void Stream::wait_with(StreamPosition mark, void (*repeat)(FunctionRef<bool()>)) {
  if (has_passed(mark)) return;
  Stream& stream = *mark.stream;
  const std::uint64_t tail = stream.launched_;
  const std::shared_ptr<Event> event = stream.queue_->record();
  repeat([&] { return event->wait_briefly(); });
  std::uint64_t passed = stream.passed_;
  while (passed < tail && !stream.passed_.compare_exchange_weak(passed, tail)) {
  }
}

}  // namespace plait::engine
