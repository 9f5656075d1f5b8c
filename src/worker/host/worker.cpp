#include "worker/host/worker.hpp"

#include <algorithm>
#include <thread>

#include "runtime/card/card.hpp"
#include "runtime/lifetime.hpp"
#include "treadle/errors.hpp"
#include "worker/host/session.hpp"

namespace treadle::worker {
std::pair<std::shared_ptr<Hosted>, bool> Worker::share(std::uint64_t token) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(models_, [](const auto& entry) { return entry.second.expired(); });
  if (std::shared_ptr<Hosted> known = models_[token].lock()) return {std::move(known), false};
  auto fresh = std::make_shared<Hosted>();
  models_[token] = fresh;
  return {std::move(fresh), true};
}

void Worker::forget(const Hosted& failed) {
  const std::scoped_lock lock(mutex_);
  const auto it = failed.weak_from_this();
  std::erase_if(models_,
                [&](const auto& entry) { return !entry.second.owner_before(it) && !it.owner_before(entry.second); });
}

void Worker::watch_over(std::weak_ptr<Session> session) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(sessions_, [](const auto& one) { return one.expired(); });
  sessions_.push_back(std::move(session));
}

void Worker::end_if_lost(const std::exception_ptr& error) const noexcept {
  try {
    std::rethrow_exception(error);
  } catch (const DeviceLost& lost) {
    const std::string_view reason = lost.what();
    supervised_.give_up(reason.substr(0, reason.find(runtime::lost_card_remedy)));
  } catch (...) {
    return;
  }
}

void Worker::watch() {
  // So that a model whose last handle goes here is closed elsewhere.
  const runtime::ServingScope serving;
  while (true) {
    supervised_.beat(is_useful_);
    std::this_thread::sleep_for(os::Supervised::beat_interval);
    std::unique_lock lock(mutex_);
    const auto models = models_;
    const auto sessions = sessions_;
    lock.unlock();
    const auto check = [&](const auto& weak) {
      const auto watched = weak.lock();
      const std::string hang = watched ? watched->check_for_hang(os::Supervised::beat_interval) : "";
      if (!hang.empty()) supervised_.give_up(hang);
    };
    for (const auto& [token, hosted] : models) check(hosted);
    std::ranges::for_each(sessions, check);
    quarantine_.look_again();
  }
}

}  // namespace treadle::worker
