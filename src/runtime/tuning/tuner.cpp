#include "runtime/tuning/tuner.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <set>

#include "runtime/tuning/batch_trial.hpp"
#include "runtime/tuning/padding_trial.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

constexpr int most_retries = 8;
constexpr std::size_t most_shapes = 64;

// Close enough together that little of a batch is left empty; `coarse` where many shapes multiply the graphs.
std::vector<std::int64_t> batch_sizes(const Signature& signature, const Batching& batching, const Samples& samples,
                                      std::int64_t largest, bool coarse) {
  std::set<std::int64_t> sizes{largest};
  for (const unsigned rows : {1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512}) {
    if (coarse && !std::has_single_bit(rows)) continue;
    sizes.insert(std::min(largest, batching.size_for(signature, views_of(samples.request(0)), rows)));
  }
  return {sizes.begin(), sizes.end()};
}

std::string first_line(std::string_view text) {
  return std::string(text.substr(0, std::min<std::size_t>(300, text.find('\n'))));
}

}  // namespace

Tuner::Tuner(std::span<const std::unique_ptr<Replica>> replicas, const LoadOptions& options, RunOn run)
    : replicas_(replicas), signature_(replicas.front()->facts().signature), options_(options), run_(std::move(run)) {
  publish({.reason = "as asked"});
}

Subject Tuner::subject(Replica& replica) const {
  return {signature_, [this, &replica](std::vector<TensorView> inputs) { return run_(replica, std::move(inputs)); },
          replica.card() != nullptr};
}

void Tuner::start() {
  const std::scoped_lock lock(mutex_);
  std::vector<Guess> guesses = guess_patterns(signature_, options_);
  if (!options_.pad.empty()) {
    report("checking that padding is harmless");
    Tactics padded = tactics();
    padded.padding = try_padding(subject(*replicas_.front()), guesses.front().pattern, options_.pad);
    const Padding& padding = *publish(std::move(padded)).padding;
    const Pattern pattern = std::exchange(guesses, {}).front().pattern;
    constexpr std::size_t few_buckets = 8;
    if (padding.buckets.size() <= few_buckets && replicas_.front()->card() != nullptr) {
      for (const std::int64_t bucket : padding.buckets)
        guesses.insert(guesses.begin(), {pattern_at_length(padding, pattern, bucket), true});
    } else {
      guesses.push_back(
          {pattern_at_length(padding, pattern, padding.bucket_for(padding.length_of(pattern).value_or(1))), true});
    }
  }
  Share share = guesses.size() > 1 ? Share::some : Share::all;
  if (options_.pad.empty() && options_.example.empty() && guesses.front().has_rivals) share = Share::perhaps;
  decide(guesses.front().pattern, guesses.front().likely, share);
  for (const Guess& guess : std::span(guesses).subspan(1)) {
    if (guess.likely && replicas_.front()->card() != nullptr) try_prepare(guess.pattern, true, share);
  }
  settle();
}

void Tuner::warm_up(const std::vector<Shape>& shapes) {
  const std::scoped_lock lock(mutex_);
  Pattern pattern = pattern_of(signature_, options_, shapes);
  const std::optional<Batching>& batching = tactics().batching;
  signature_.check_ranges(pattern, batching ? batching->input_axes : std::span<const int>());
  if (const auto& padding = tactics().padding) {
    if (const auto length = padding->length_of(pattern))
      pattern = pattern_at_length(*padding, pattern, padding->bucket_for(*length));
  }
  if (keys_tried_.size() >= most_shapes)
    throw InvalidInput(fmt::format("at most {} shapes can be prepared for one model", most_shapes));
  if (tactics().undecided) decide(pattern, false, Share::all);
  try {
    prepare(pattern, true, keys_tried_.empty() ? Share::all : Share::some);
  } catch (...) {
    settle();
    throw;
  }
  settle();
}

void Tuner::retry(const Pattern& request) noexcept {
  try {
    const std::scoped_lock lock(mutex_);
    ++retries_;
    if (tactics().undecided) {
      decide(request, false, Share::all);
    } else if (tactics().batching) {
      const Verdict verdict = try_batching(subject(*replicas_.front()), request);
      Tactics widened = tactics();
      widened.switches.push_back(verdict.switches);
      if (verdict.batching == widened.batching) publish(std::move(widened));
    }
    if (retries_ == most_retries) return;
  } catch (...) {
    return;  // The model is closing or its card is lost, which its callers hear of themselves. No more are tried.
  }
  retrying_ = false;
}

std::string Tuner::describe() const {
  const Tactics& now = tactics();
  std::string text = "  batching  ";
  if (!now.batching) {
    text += fmt::format("{}: {}", now.undecided ? "not yet, until real requests show it to be safe" : "off",
                        first_line(now.reason));
  } else if (now.merge) {
    text += fmt::format("up to {} rows, as a trial showed rows to be independent", now.most_rows);
  } else {
    text += "safe but no faster, so requests run side by side";
  }
  if (now.padding) {
    const auto shown = std::span(now.padding->buckets).first(std::min<std::size_t>(8, now.padding->buckets.size()));
    text += fmt::format("\n  padding   to {}{}, which a trial showed to be harmless", fmt::join(shown, ", "),
                        shown.size() < now.padding->buckets.size()
                            ? fmt::format(" and so on up to {}", now.padding->buckets.back())
                            : "");
  }
  if (!now.trouble.empty())
    text += "\n  note      a trial run failed, so its shape is not prepared: " + first_line(now.trouble);
  return text + "\n";
}

const Tactics& Tuner::publish(Tactics tactics) {
  tactics_ = &history_.emplace_back(std::move(tactics));
  return history_.back();
}

void Tuner::decide(const Pattern& pattern, bool capture, Share share) {
  if (options_.batch) {
    report("checking whether requests can share a batch");
    Verdict verdict = try_batching(subject(*replicas_.front()), pattern);
    publish({.batching = std::move(verdict.batching),
             .undecided = verdict.undecided && retries_ < most_retries,
             .reason = std::move(verdict.reason),
             .padding = tactics().padding,
             .switches = {std::move(verdict.switches)}});
  }
  try_prepare(pattern, capture, share);
}

void Tuner::prepare(const Pattern& pattern, bool capture, Share share) {
  for (const auto& replica : replicas_) {
    const bool on_card = replica->card() != nullptr;
    const Tactics* known = &tactics();
    if (!known->batching && !(on_card && capture)) return;
    const Subject tested = subject(*replica);
    std::optional<Samples> samples(std::in_place, tested, pattern, known->batching ? &*known->batching : nullptr);
    std::optional<std::int64_t> largest = 1;
    if (known->batching) largest = find_largest_batch(tested, *known->batching, *samples, options_.max_batch);
    if (!largest) {
      known = &publish({.reason = "a row got another answer in a large batch than alone", .padding = known->padding});
      if (!(on_card && capture)) return;
      samples.emplace(tested, pattern, nullptr);
    }
    const Batching* batching = known->batching ? &*known->batching : nullptr;
    Preparation preparation{
        shape_key(signature_, views_of(samples->request(0)), batching), *samples, batching, {1}, tested.run};
    if (batching != nullptr)
      preparation.sizes = batch_sizes(signature_, *batching, *samples, *largest, share != Share::all || !on_card);

    preparation.most_lanes = share == Share::all ? 16 : share == Share::some ? 8 : 4;

    bool merge = true;
    if (replica->find_prepared(preparation.key) == nullptr && (capture || !on_card)) {
      report(fmt::format("preparing for {}", samples->describe()));
      merge = replica->prepare(preparation);
      if (replica == replicas_.front()) keys_tried_.push_back(preparation.key);
    }
    if (batching != nullptr && known->row_bytes == 0) {
      Tactics measured = *known;
      measured.merge = merge;
      measured.most_rows = *largest;
      measured.row_bytes = total_bytes(views_of(samples->request(0))) + 1;
      publish(std::move(measured));
    }
  }
}

// A model that rejects invented values, or has no room for this shape, may still serve real requests.
void Tuner::try_prepare(const Pattern& pattern, bool capture, Share share) {
  const auto note = [&](const Error& error) {
    Tactics troubled = tactics();
    troubled.trouble = error.what();
    publish(std::move(troubled));
  };
  try {
    prepare(pattern, capture, share);
  } catch (const ModelError& error) {
    note(error);
  } catch (const InvalidInput& error) {
    note(error);
  } catch (const OutOfMemory& error) {
    note(error);
  }
}

void Tuner::settle() {
  for (const auto& replica : replicas_) replica->settle();
}

void Tuner::report(std::string_view step) const {
  if (options_.progress) options_.progress(step);
}

}  // namespace treadle::runtime
