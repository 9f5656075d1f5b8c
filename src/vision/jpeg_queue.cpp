// Gathers the JPEGs of all threads into batches for a card's hardware decoder.
#include <fmt/format.h>

#include <deque>
#include <map>
#include <mutex>

#include "runtime/lifetime.hpp"
#include "treadle/errors.hpp"
#include "vision/on_card.hpp"

namespace treadle::vision {
namespace {

/// The hardware runs one batch at a time, a file on each of its engines, so a batch of one costs as much as a full one.
/// An idle decoder starts on whatever is there; behind a running batch, only a full one is queued. The thread whose
/// file is first in a batch runs it. Safe from any thread.
class JpegQueue {
 public:
  explicit JpegQueue(device::Device& device) : device_(device) {
    try {
      // One batch is on the engines, one is being copied for them, and the last one's leader may still be waking.
      for (int i = 0; i < 3; ++i)
        idle_.push_back({device.open_jpeg_decoder(), device.create_stream(device::most_urgency)});
      engines_ = idle_.front().decoder->engines();
      description_ = fmt::format("nvJPEG, on {} hardware engines", engines_);
      runtime::stop_before_statics_of("nvJPEG");
    } catch (const ModelError& error) {
      description_ = fmt::format("libjpeg-turbo on the CPU, as {}", error.what());
    }
  }

  [[nodiscard]] bool is_open() const noexcept { return engines_ > 0; }
  [[nodiscard]] const std::string& description() const noexcept { return description_; }

  /// Whether the file was decoded.
  bool decode(const device::JpegJob& job) {
    const auto own = std::make_shared<Waiter>(job);
    own->followers.reserve(engines_);  // Starting a batch cannot fail.
    {
      const std::scoped_lock lock(mutex_);
      waiting_.push_back(own);
      start_batches();
    }
    own->called.wait();
    if (own->lane.decoder) lead(*own);
    return own->decoded;
  }

 private:
  struct Lane {
    std::unique_ptr<device::JpegDecoder> decoder;
    device::Handle stream;
  };
  struct Waiter {
    explicit Waiter(const device::JpegJob& wanted) : job(wanted) {}

    device::JpegJob job;
    os::Flag called;
    bool decoded = false;
    /// Given to a batch's leader.
    Lane lane;
    std::vector<std::shared_ptr<Waiter>> followers;
  };

  void start_batches() {
    while (!idle_.empty() && waiting_.size() >= (running_ == 0 ? 1 : engines_)) {
      const std::size_t count = std::min(waiting_.size(), engines_);
      const auto end = waiting_.begin() + static_cast<std::ptrdiff_t>(count);
      const std::shared_ptr<Waiter> leader = waiting_.front();
      leader->followers.assign(waiting_.begin() + 1, end);
      waiting_.erase(waiting_.begin(), end);
      leader->lane = std::move(idle_.back());
      idle_.pop_back();
      ++running_;
      leader->called.set();
    }
  }

  void lead(Waiter& leader) noexcept {
    try {
      std::vector jobs{leader.job};
      for (const auto& follower : leader.followers) jobs.push_back(follower->job);
      const bool accepted = leader.lane.decoder->decode(jobs, leader.lane.stream.get());
      device_.drain(leader.lane.stream.get());
      leader.decoded = accepted;
    } catch (const std::exception&) {
      leader.decoded = false;  // Each meets the card's fault again on its way through the CPU.
    }
    {
      const std::scoped_lock lock(mutex_);
      idle_.push_back(std::move(leader.lane));
      --running_;
      start_batches();
    }
    for (const auto& follower : leader.followers) {
      follower->decoded = leader.decoded;
      follower->called.set();
    }
  }

  device::Device& device_;
  std::size_t engines_ = 0;
  std::string description_;

  std::mutex mutex_;
  std::deque<std::shared_ptr<Waiter>> waiting_;
  std::vector<Lane> idle_;
  int running_ = 0;
};

JpegQueue& jpeg_queue_of(runtime::Card& card) {
  struct Queues {
    std::mutex mutex;
    std::map<runtime::Card*, JpegQueue> by_card;
  };
  auto& queues = os::per_process<Queues>();
  const std::scoped_lock lock(queues.mutex);
  return queues.by_card.try_emplace(&card, card.device()).first->second;
}

}  // namespace

std::string jpeg_decoder_of(runtime::Card& card) { return jpeg_queue_of(card).description(); }

bool decode_in_hardware(runtime::Card& card, const device::JpegJob& job) { return jpeg_queue_of(card).decode(job); }

bool has_jpeg_hardware(runtime::Card& card) { return jpeg_queue_of(card).is_open(); }

}  // namespace treadle::vision
