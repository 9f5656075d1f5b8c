#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "backend/onnxruntime/api.hpp"
#include "backend/tensorrt/api.hpp"
#include "commands.hpp"
#include "core/layout.hpp"
#include "driver_survey.hpp"
#include "json.hpp"
#include "os/environment.hpp"
#include "self_test.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {
namespace {

/// The CUDA that the kernels were compiled with, such as 13000, or 0.
constexpr int built_cuda = TREADLE_CUDA_VERSION;

/// Something that is absent and not needed here is no problem; nor is a warning.
enum class Verdict { ok, absent, warning, problem };
constexpr std::array verdict_words{"ok", "absent", "warning", "problem"};

struct Finding {
  std::string subject;
  Verdict verdict;
  std::string found;
  std::string remedy;
};

std::string cuda_text(int version) { return fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10); }

std::string remedy_for_start(int error) {
  switch (error) {
    case 34:
      return "the loader finds the CUDA toolkit's stub of libcuda; take its `stubs` folder out of LD_LIBRARY_PATH";
    case 100:
      return "check CUDA_VISIBLE_DEVICES, and start a container with `--gpus all`";
    case 802:
      return "start the nvidia-fabricmanager service";
    case 803:
      return "the driver's library and kernel module differ, as they do after an update; restart the machine";
    case 804:
      return "this card cannot use the cuda-compat package; remove that, and update the driver";
    default:
      return "see whether nvidia-smi works, and install the driver again if not";
  }
}

std::optional<DriverSurvey> examine_driver(std::vector<Finding>& findings) {
  try {
    DriverSurvey driver = DriverSurvey::take();
    const std::string found =
        fmt::format("{}{}for {}", driver.release, driver.release.empty() ? "" : ", ", cuda_text(driver.cuda_version));
    findings.push_back(driver.error == 0 ? Finding{"driver", Verdict::ok, found}
                                         : Finding{"driver", Verdict::problem,
                                                   fmt::format("{}, does not start: {}", found, driver.error_name),
                                                   remedy_for_start(driver.error)});
    return driver;
  } catch (const ModelError& error) {
    findings.push_back(os::has_nvidia_card()
                           ? Finding{"driver", Verdict::problem, error.what(),
                                     "install NVIDIA's driver; in a container, use NVIDIA's container toolkit"}
                           : Finding{"driver", Verdict::absent, "no NVIDIA driver or card, so ONNX runs on the CPU"});
    return std::nullopt;
  }
}

Finding examine_build(const std::optional<DriverSurvey>& driver) {
  if (built_cuda == 0) {
    return {"CUDA", driver ? Verdict::problem : Verdict::absent, "Treadle was built without CUDA",
            driver ? "build it again with nvcc on the PATH" : ""};
  }
  const std::string found = "Treadle was built with " + cuda_text(built_cuda);
  if (!driver || driver->cuda_version / 1000 >= built_cuda / 1000) return {"CUDA", Verdict::ok, found};
  return {"CUDA", Verdict::problem, found + ", which is newer than the driver",
          fmt::format("update the driver, or build Treadle with {}", cuda_text(std::max(12000, driver->cuda_version)))};
}

Finding examine_card(std::size_t ordinal, const DriverSurvey::Card& card) {
  constexpr int oldest = 75;
  const std::string found = fmt::format("{}, sm_{}, {}", card.name, card.capability, size_text(card.bytes));
  const std::string subject = fmt::format("cuda:{}", ordinal);
  if (card.capability >= oldest) return {subject, Verdict::ok, found};
  return {subject, Verdict::problem, found, "Treadle needs Turing (sm_75) or later; use another card, or the CPU"};
}

// `attempt` returns what it found, or throws.
Finding examine(const std::string& subject, Verdict otherwise, const std::string& remedy,
                const std::function<std::string()>& attempt) {
  show_progress("trying " + subject);
  try {
    return {subject, Verdict::ok, attempt()};
  } catch (const Error& error) {
    return {subject, otherwise, error.what(), otherwise == Verdict::problem ? remedy : ""};
  }
}

std::vector<Finding> examine_machine() {
  std::vector<Finding> findings{{"Treadle", Verdict::ok, TREADLE_VERSION}};
  const std::optional<DriverSurvey> driver = examine_driver(findings);
  findings.push_back(examine_build(driver));
  const std::size_t cards = driver ? driver->cards.size() : 0;
  for (std::size_t ordinal = 0; ordinal < cards; ++ordinal)
    findings.push_back(examine_card(ordinal, driver->cards[ordinal]));

  const int major = (driver ? driver->cuda_version : built_cuda) >= 13000 ? 13 : 12;
  const std::string install_tensorrt =
      fmt::format("install the TensorRT for this driver: `pip install tensorrt-cu{}`", major);
  findings.push_back(examine("TensorRT", cards > 0 ? Verdict::problem : Verdict::absent, install_tensorrt, [] {
    const auto library = backend::trt::find_library();
    return fmt::format("{} through {}", library->version(), library->route());
  }));
  constexpr int hopper = 90;
  if (const Finding& tensorrt = findings.back();
      tensorrt.verdict == Verdict::ok && tensorrt.found.starts_with("TensorRT-RTX") && driver &&
      std::ranges::contains(driver->cards, hopper, &DriverSurvey::Card::capability)) {
    findings.push_back({"TensorRT-RTX", Verdict::warning,
                        "NVIDIA does not support it on sm_90, where some plans that it builds give wrong answers",
                        install_tensorrt});
  }
  findings.push_back(examine("ONNX Runtime", Verdict::problem, "ONNX files need it, on a card too; plans do not", [] {
    const std::string version = backend::ort::Api::get().version;
    self_test("cpu");
    return version + ", and a test model runs on the CPU";
  }));
  if (std::ranges::contains(findings, Verdict::problem, &Finding::verdict)) return findings;

  if (cards > 0) {
    findings.push_back(examine("on the card", Verdict::problem, "free the card's memory, or " + install_tensorrt, [] {
      self_test("cuda:0");
      return "a test model builds, and runs on cuda:0";
    }));
  }
  return findings;
}

}  // namespace

Status doctor(bool json) {
  const std::vector<Finding> findings = examine_machine();
  const bool healthy = !std::ranges::contains(findings, Verdict::problem, &Finding::verdict);
  Json listed = Json::array();
  for (const auto& [subject, verdict, found, remedy] : findings) {
    const char* word = verdict_words[static_cast<std::size_t>(verdict)];
    listed.push_back({{"subject", subject}, {"verdict", word}, {"found", found}, {"remedy", remedy}});
    if (json) continue;
    say(fmt::format("{:<9}{:<14}{}", word, subject, found));
    if (!remedy.empty()) say(fmt::format("{:<9}{:<14}{}", "", "remedy", remedy));
  }
  if (json) say_json({{"healthy", healthy}, {"findings", listed}});
  return healthy ? Status::done : Status::failed;
}

}  // namespace treadle::cli
