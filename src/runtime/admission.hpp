#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <string>

#include "core/time.hpp"
#include "treadle/options.hpp"

namespace treadle::runtime {

/// A model's door. It bounds the requests inside, and lets `close` wait until nothing uses the model.
/// Safe from any thread.
class Admission : public std::enable_shared_from_this<Admission> {
 public:
  /// Keeps the model from being released, and may hold a place in its queue. One thread at a time.
  class Ticket {
   public:
    Ticket() = default;
    Ticket(Ticket&& other) noexcept { *this = std::move(other); }
    Ticket& operator=(Ticket&& other) noexcept;
    ~Ticket();

    /// Gives the place up. Done before a caller hears of its result, so that its next request finds room.
    void leave_queue() noexcept;
    /// Another ticket, with no place, even if the door has closed since.
    [[nodiscard]] Ticket companion() const;
    explicit operator bool() const noexcept { return door_ != nullptr; }

   private:
    friend class Admission;
    explicit Ticket(std::shared_ptr<Admission> door);

    std::shared_ptr<Admission> door_;
    /// The bytes that the place counts for, plus one; 0 for no place.
    std::size_t weight_ = 0;
  };

  explicit Admission(std::string name, std::size_t most_requests = 0, std::size_t most_bytes = 0)
      : name_(std::move(name)), most_requests_(most_requests), most_bytes_(most_bytes) {}

  /// A ticket with no place. Throws Closed.
  [[nodiscard]] Ticket visit();
  /// A ticket with a place for a request of `bytes`. `make_room` is called before waiting or refusing.
  /// Throws Closed, Overloaded or DeadlineExceeded.
  [[nodiscard]] Ticket enter(std::size_t bytes, const CallOptions& options, Time deadline,
                             const std::function<void()>& make_room);

  void close();
  [[nodiscard]] bool is_closed() const noexcept { return closed_; }
  /// Whether every ticket had gone by `until`.
  bool wait_until_empty(Time until);
  [[nodiscard]] std::size_t most_requests() const noexcept { return most_requests_; }
  [[noreturn]] void throw_closed() const;

 private:
  [[nodiscard]] bool try_place(std::size_t weight, int priority);

  std::string name_;
  std::size_t most_requests_;
  std::size_t most_bytes_;
  std::atomic<bool> closed_{false};
  std::atomic<std::size_t> tickets_{0};
  std::atomic<std::size_t> places_{0};
  std::atomic<std::size_t> weight_{0};

  std::atomic<int> waiting_{0};
  std::mutex mutex_;
  std::condition_variable room_;
  std::condition_variable empty_;
};

}  // namespace treadle::runtime
