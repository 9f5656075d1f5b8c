#include "runtime/bundler.hpp"

#include <algorithm>

#include "runtime/bundle.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {

/// Requests that travel together. One thread at a time; once it is sent, any may ask whether it `is_given_up`.
struct Bundler::Party {
  struct Member {
    /// First, so that it goes last: until then the model stays open, and the bundler with it.
    Admission::Ticket ticket;
    std::shared_ptr<Completion> completion;
  };

  Party(std::span<const TensorView> like, std::int64_t rows) : bundle(like, rows) { members.reserve(rows); }

  /// If it throws, the party is as it was. A member has a row at least, so `members` has room.
  void add(Member& member, std::span<const TensorView> inputs) {
    bundle.add(inputs);
    members.push_back({std::move(member.ticket), member.completion});
  }

  [[nodiscard]] bool is_given_up() const noexcept {
    return std::ranges::all_of(members, [](const Member& member) { return member.completion->is_claimed(); });
  }

  void fail(const std::exception_ptr& error) noexcept {
    for (Member& member : members) {
      member.ticket.leave_queue();
      member.completion->fail(error);
    }
  }

  std::vector<Member> members;
  Bundle bundle;
};

Bundler::Bundler(Policy policy, Batching batching, Outputs::Specs specs, std::shared_ptr<Counters> counters, Send send)
    : policy_(policy),
      batching_(std::move(batching)),
      suits_(Bundle::suits(batching_)),
      specs_(std::move(specs)),
      counters_(std::move(counters)),
      send_(std::move(send)) {}

bool Bundler::wants(const Order& order) {
  return suits_ && order.deadline == never && order.options.priority == 0 && is_thronged() &&
         Bundle::rows_if_small(order.inputs) > 0;
}

// By answers, and not by arrivals: a burst of slow requests must spread over lanes, and stay open to cancelling.
bool Bundler::is_thronged() {
  constexpr Duration between_looks = std::chrono::milliseconds(4);
  const Time now = Clock::now();
  if (now < resting_until_.load()) return false;
  if (now - last_look_.load() < between_looks) return is_thronged_;
  const std::scoped_lock lock(mutex_);
  if (const Duration passed = now - last_look_.load(); passed >= between_looks) {
    const std::uint64_t ended = counters_->ended;
    const double rate = static_cast<double>(ended - std::exchange(ended_at_last_look_, ended)) / to_seconds(passed);
    is_thronged_ = rate >= policy_.least_rate && counters_->accepted - ended >= policy_.least_pending;
    last_look_ = now;
  }
  return is_thronged_;
}

std::shared_ptr<Completion> Bundler::add(Order& order) {
  auto completion = std::make_shared<Completion>(counters_);
  try {
    hold(order, completion);
  } catch (const std::exception&) {
    completion->fail(current_error());
    throw;
  }
  return completion;
}

void Bundler::hold(Order& order, const std::shared_ptr<Completion>& completion) {
  Party::Member member{std::move(order.ticket), completion};
  std::unique_lock lock(mutex_);
  while (held_ && !held_->bundle.takes(order.inputs)) {
    if (held_->members.size() < 4) rest();  // The shapes vary.
    lock.unlock();
    flush();
    lock.lock();
  }
  if (held_) {
    held_->add(member, order.inputs);
  } else {
    auto fresh = std::make_shared<Party>(order.inputs, Bundle::enough_rows);
    fresh->add(member, order.inputs);
    held_ = std::move(fresh);
  }
  const std::shared_ptr<Party> due = take_if_due();
  lock.unlock();
  send(due);
}

void Bundler::flush() noexcept {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Party> party = take();
  lock.unlock();
  send(party);
}

// This and the next need the lock. There is no timer: requests are held until more come or others end.
std::shared_ptr<Bundler::Party> Bundler::take_if_due() {
  const bool is_due =
      held_ && (policy_.haste * held_->members.size() >= away_ || held_->bundle.rows() >= Bundle::enough_rows);
  return is_due ? take() : nullptr;
}

std::shared_ptr<Bundler::Party> Bundler::take() {
  if (held_) away_ += held_->members.size();
  return std::move(held_);
}

void Bundler::send(const std::shared_ptr<Party>& party, bool is_suspect) noexcept {
  if (!party) return;
  try {
    const std::shared_ptr<Completion> trip = start_trip(*party, is_suspect);
    // A map that is given up cancels its items in order, so the last speaks for the others.
    party->members.back().completion->on_end([riders = std::weak_ptr(party), ride = std::weak_ptr(trip)] {
      const std::shared_ptr<Party> all = riders.lock();
      if (const std::shared_ptr<Completion> queued = ride.lock(); queued && all && all->is_given_up()) queued->cancel();
    });
    trip->on_end([this, party, ended = trip.get()] { end(*party, *ended); });
  } catch (const std::exception&) {
    std::unique_lock lock(mutex_);
    away_ -= party->members.size();
    lock.unlock();
    flush();
    party->fail(current_error());
  }
}

// A bundle that is refused is sent apart, as is one that fails.
std::shared_ptr<Completion> Bundler::start_trip(Party& party, bool is_suspect) {
  Order order{.inputs = party.bundle.inputs(), .callers = party.members.size(), .is_counted = false};
  order.ticket = party.members.front().ticket.companion();
  try {
    return send_(order, is_suspect);
  } catch (const ModelError&) {
    auto refused = std::make_shared<Completion>();
    refused->fail(std::current_exception());
    return refused;
  }
}

void Bundler::end(Party& party, Completion& trip) noexcept {
  std::unique_lock lock(mutex_);
  away_ -= party.members.size();
  const std::shared_ptr<Party> due = take_if_due();
  lock.unlock();
  send(due);
  try {
    try {
      hand_out(party, std::move(trip.outputs()).release());
    } catch (const Closed&) {
      throw;
    } catch (const DeviceLost&) {
      send_apart(party, true);
    } catch (const std::exception&) {
      send_apart(party, false);
    }
  } catch (const std::exception&) {
    party.fail(current_error());
  }
}

void Bundler::hand_out(Party& party, const std::vector<Tensor>& results) {
  constexpr std::size_t most_shared_bytes = 4 << 10;
  constexpr std::size_t most_bytes_each = 8 << 10;
  const std::vector<TensorView> whole = views_of(results);
  party.bundle.check(batching_, whole);
  if (total_bytes(whole) > most_bytes_each * party.members.size()) rest();
  // Where they share memory, any one result that is kept keeps them all.
  const bool shares = party.members.size() == 1 || total_bytes(whole) <= most_shared_bytes;
  for (std::size_t i = 0; i < party.members.size(); ++i) {
    Party::Member& member = party.members[i];
    std::vector<Tensor> own;
    own.reserve(results.size());
    for (const Tensor& result : results) {
      TensorView part = party.bundle.part_of(result, i);
      own.push_back(shares ? Tensor(std::move(part), result.owner()) : Tensor::copy_of(part));
    }
    member.ticket.leave_queue();
    member.completion->succeed({specs_, std::move(own)});
  }
}

// Called while the bundle's error is being handled.
void Bundler::send_apart(Party& party, bool are_suspects) {
  if (party.members.size() == 1 || party.is_given_up()) throw;
  rest();
  const Admission::Ticket visit = party.members.front().ticket.companion();
  for (std::size_t i = 0; i < party.members.size(); ++i) {
    Party::Member& member = party.members[i];
    if (member.completion->is_claimed()) continue;
    const std::vector<TensorView> inputs = party.bundle.inputs_of(i);
    const auto alone = std::make_shared<Party>(inputs, 1);
    alone->add(member, inputs);
    std::unique_lock lock(mutex_);
    ++away_;
    lock.unlock();
    send(alone, are_suspects);
  }
}

}  // namespace treadle::runtime
