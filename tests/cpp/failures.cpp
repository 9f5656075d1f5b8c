#include "failures.hpp"

#include <dlfcn.h>

#include "runtime/card/card.hpp"

// These two pass the call on, so that the sanitizers still see it.
void* operator new(std::size_t bytes) {  // NOLINT(misc-new-delete-overloads)
  static const auto next = reinterpret_cast<void* (*)(std::size_t)>(dlsym(RTLD_NEXT, "_Znwm"));
  if (bytes >= 4096 && treadle::standin::strikes(treadle::standin::Trouble::host_memory, "new")) throw std::bad_alloc();
  return next(bytes);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                              void* argument) noexcept {
  static const auto next = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  if (treadle::standin::strikes(treadle::standin::Trouble::thread, "pthread_create")) return EAGAIN;
  return next(thread, attributes, body, argument);
}

namespace treadle::test {

void fail_each(Trouble trouble, const std::function<void()>& scenario, const std::function<void()>& afterwards) {
  const char* const asked = std::getenv("TREADLE_TEST_VISITS");
  // A fault uses up a card.
  const bool repeats = trouble != Trouble::fault && !sanitised;
  standin::begin_sweep(trouble, asked != nullptr && repeats ? std::stoi(asked) : 1, repeats);
  int rounds = 0;
  do {
    standin::begin_round();
    scenario();
    standin::end_round();
    SCOPED_TRACE("after failing " + standin::victim());
    afterwards();
    ++rounds;
  } while (!standin::victim().empty() && !testing::Test::HasFailure());
  EXPECT_GT(rounds, 1) << "nothing was failed";
  std::printf("%d failures were tried\n", rounds - 1);
}

bool survives(const std::function<void()>& body) {
  try {
    body();
    return true;
  } catch (const Error& error) {
    EXPECT_NE(standin::victim(), "") << "nothing was failed, and yet: " << error.what();
  } catch (const std::exception& error) {
    ADD_FAILURE() << "failing " << standin::victim() << " gave an error that is not Treadle's: " << error.what();
  }
  return false;
}

SimulatedCard& crowded_card() {
  SimulatedCard& card = fresh_card();
  card.set_largest_allocation(2 << 20);
  return card;
}

bool comes_to_hold(SimulatedCard& card, std::size_t bytes) {
  runtime::Card& pools = runtime::Card::get(card.ordinal());
  return eventually([&] {
    pools.trim();
    return card.used(device::Memory::card) + card.used(device::Memory::pinned) <= bytes;
  });
}

}  // namespace treadle::test
