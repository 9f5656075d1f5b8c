// What the suites share. Every function is safe from any thread.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <numeric>
#include <random>
#include <thread>

#include "simulated_card.hpp"
#include "strict_tensorrt.hpp"
#include "toys.hpp"
#include "treadle/treadle.hpp"

namespace treadle::test {

using namespace std::chrono_literals;
using standin::Gate;
using standin::Probe;
using standin::SimulatedCard;
using standin::StrictTensorRT;
using standin::Toy;
using testing::AssertionResult;

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
inline constexpr bool sanitised = true;
#else
inline constexpr bool sanitised = false;
#endif

inline constexpr std::size_t mebibyte = 1 << 20;
/// A toy's setting.
inline const std::string costly_contexts = " context=" + std::to_string(16 * mebibyte);

/// A new path in this process's temporary folder.
[[nodiscard]] std::filesystem::path scratch(const std::string& name);
std::filesystem::path write_file(const std::filesystem::path& path, std::string_view bytes);
/// Writes a toy as a new ONNX file, which ONNX Runtime runs and the stand-in builds.
[[nodiscard]] std::filesystem::path write_onnx(const std::string& description);

/// A toy's plan in a file, with a probe of its own. Constant once made.
struct Plan {
  explicit Plan(const std::string& toy_description);

  /// Two lanes unless `options` says otherwise, as measuring how many pay takes long on a simulated card.
  [[nodiscard]] Model load(LoadOptions options = {}) const;

  std::string description;
  Toy toy;
  Probe& probe;
  std::filesystem::path path;
};

enum class Backend { function, plan_with_graphs, plan_without_graphs, onnx_runtime };
void PrintTo(Backend backend, std::ostream* out);

/// A toy, loaded on any back end. The probe sees all runs but ONNX Runtime's. Constant once made.
struct Served : Plan {
  Served(Backend backend, const std::string& toy_description, LoadOptions options = {});

  /// Calls the model, and compares with the toy run alone.
  [[nodiscard]] AssertionResult serves(const std::vector<TensorView>& inputs) const;

  Model model;
};

/// A card that nothing has used, for a test that counts its memory or ruins it.
[[nodiscard]] SimulatedCard& fresh_card();
[[nodiscard]] LoadOptions on(const SimulatedCard& card, LoadOptions options = {});

/// Floats that count up from `first`, so that every element shows whose it is.
[[nodiscard]] Tensor ramp(Shape shape, int first = 0);
[[nodiscard]] Tensor to_card(const TensorView& tensor, SimulatedCard& card, void* stream);
/// Reads a tensor on its own stream, as a user would. One on the host is returned as it is.
[[nodiscard]] Tensor to_host(const Tensor& tensor);

[[nodiscard]] AssertionResult same(const Tensor& got, const Tensor& expected);
/// Whether these are the outputs of the toy run alone on `inputs`.
[[nodiscard]] AssertionResult answers(const Outputs& got, const Toy& toy, const std::vector<TensorView>& inputs);
/// Calls the model, and compares.
[[nodiscard]] AssertionResult serves(const Model& model, const Toy& toy, const std::vector<TensorView>& inputs);
[[nodiscard]] AssertionResult mentions(std::string_view text, std::initializer_list<std::string_view> phrases);

/// Whether `body` throws an `E` whose message holds all the phrases.
template <class E>
[[nodiscard]] AssertionResult fails(const std::function<void()>& body,
                                    std::initializer_list<std::string_view> phrases = {}) {
  try {
    body();
  } catch (const E& error) {
    return mentions(error.what(), phrases);
  } catch (const std::exception& error) {
    return testing::AssertionFailure() << "another kind of error: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

/// Runs `body` on that many threads at once. What one throws fails the test.
void in_parallel(int threads, const std::function<void(int thread)>& body);
/// Polls until `condition` holds. False only after so long that it never will.
[[nodiscard]] bool eventually(const std::function<bool()>& condition);

/// Loads `plan` in a worker.
Model isolate(const Plan& plan, LoadOptions options = {});
[[nodiscard]] pid_t worker_of(const Model& model);
/// Ends an isolated model's worker, and waits until the model has noticed.
void replace_worker(const Model& model, int signal = SIGKILL);

/// Submits every request while the model's runs are held, so that they must queue, and then checks every answer.
void expect_answers_after_queueing(const Model& model, const Plan& plan,
                                   const std::vector<std::vector<Tensor>>& requests);

/// Keeps a gate shut until `open`, or the end of the scope. One thread.
class Shut {
 public:
  explicit Shut(Gate& gate) : gate_(gate) { gate.shut(); }
  Shut(const Shut&) = delete;
  Shut& operator=(const Shut&) = delete;
  ~Shut() { open(); }

  void open() { gate_.open(); }
  /// Whether that many came to wait at it.
  [[nodiscard]] bool holds(int count) const {
    return eventually([&] { return gate_.held() >= count; });
  }

 private:
  Gate& gate_;
};

}  // namespace treadle::test
