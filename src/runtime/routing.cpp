#include "runtime/routing.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/digest.hpp"
#include "core/layout.hpp"

namespace treadle::runtime {
namespace {

void append_values(std::string& key, const TensorView& input) {
  const Tensor packed = Tensor::copy_of(input);
  const std::string_view bytes(static_cast<const char*>(packed.data()), packed.bytes());
  key += bytes.size() <= 64 ? std::string(bytes) : digest(bytes);
}

// Adds the inputs that a whole batch shares. False if one is on a card, where it cannot be compared.
bool append_shared_inputs(std::string& key, const Batching& batching, std::span<const TensorView> inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (batching.input_axes[i] != no_axis) continue;
    if (inputs[i].place.on_card()) return false;
    append_values(key, inputs[i]);
  }
  return true;
}

void pad(const Padding& padding, const Signature& signature, const Batching* batching, Request& request) {
  const std::optional<std::int64_t> length = padding.length_of(request.inputs);
  if (!length || padding.bucket_for(*length) == *length) return;
  std::vector<TensorView> padded = padding.at_length(request.inputs, padding.bucket_for(*length));
  if (batching != nullptr ? signature.extents_allowed(padded, batching->input_axes).empty()
                          : !signature.profile_for(padded))
    return;
  request.inputs = std::move(padded);
  request.delivery.padding = &padding;
  request.delivery.length = *length;
}

// A shape that was not measured gets batches of about as many bytes as the one that was.
std::int64_t rows_for_unmeasured(const Tactics& tactics, const Replica& replica, const Request& request) {
  const double room = replica.card() != nullptr ? 4 : 1;
  const double row_bytes = static_cast<double>(total_bytes(request.inputs) + 1) / static_cast<double>(request.rows);
  const double share = std::min(1.0, room * static_cast<double>(tactics.row_bytes + 1) / row_bytes);
  return std::max<std::int64_t>(1, std::llround(share * static_cast<double>(tactics.most_rows)));
}

const Prepared* prepared_alone(const Replica& replica, std::span<const TensorView> inputs) {
  if (replica.prepared() == nullptr) return nullptr;
  return replica.find_prepared(shape_key(replica.facts().signature, inputs, nullptr));
}

std::int64_t route_rows(const Tactics& tactics, const Replica& replica, const Order& order, Request& request) {
  const Signature& signature = replica.facts().signature;
  const Batching& batching = *request.batching;
  const auto size_for = [&](std::int64_t rows) { return batching.size_for(signature, request.inputs, rows); };
  const bool on_card = replica.card() != nullptr;
  if (!tactics.merge && !on_card) {
    const std::int64_t most = size_for(request.rows);
    return request.rows > most ? most : 0;
  }

  std::string key = shape_key(signature, request.inputs, &batching);
  const Prepared* prepared = replica.find_prepared(key);
  if (const Prepared* alone = prepared == nullptr ? prepared_alone(replica, request.inputs) : nullptr;
      alone != nullptr && replica.load() < alone->costs.sizes.front().lanes()) {
    // Graphs from before batching was shown to be safe are still the quickest way while their lanes suffice.
    request.batching = nullptr;
    request.rows = 1;
    request.use(alone);
    return 0;
  }
  const std::int64_t most_rows = prepared != nullptr ? prepared->costs.sizes.back().rows
                                                     : size_for(rows_for_unmeasured(tactics, replica, request));
  if (request.rows > most_rows) {
    const std::int64_t whole = size_for(on_card ? tactics.most_rows : request.rows);
    if (prepared != nullptr && on_card) return most_rows;
    return request.rows > whole ? whole : 0;
  }
  request.use(prepared);
  if (most_rows > 1 && append_shared_inputs(key, batching, order.inputs)) {
    request.key = std::move(key);
    request.most_rows = most_rows;
    request.most_lanes = replica.batch_lanes();
  }
  return 0;
}

}  // namespace

std::string shape_key(const Signature& signature, std::span<const TensorView> inputs, const Batching* batching) {
  std::string key = batching != nullptr ? "rows" : "whole";
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Shape& declared = signature.inputs[i].shape;
    const Shape& shape = inputs[i].shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const bool is_fixed = axis < declared.size() && declared[axis] != -1;
      if (is_fixed || (batching != nullptr && std::cmp_equal(batching->input_axes[i], axis))) continue;
      key.append(std::to_string(shape[axis])).push_back(',');
    }
    if (shape.size() != declared.size()) key.push_back(';');
    if (signature.is_shape_tensor(i)) append_values(key, inputs[i]);
  }
  return key;
}

std::int64_t route(const Tactics& tactics, const Replica& replica, const Order& order, Request& request) {
  const Signature& signature = replica.facts().signature;
  // Until shown otherwise, it shares its batch with nobody.
  request.most_rows = 0;
  request.inputs = order.inputs;
  std::int64_t rows = tactics.batching && !order.internal ? tactics.batching->rows_in(order.inputs) : 0;
  request.is_worth_a_trial = tactics.undecided && !order.internal;
  if (rows > 0) {
    const std::optional<std::string> switches = tactics.batching->switches_in(order.inputs);
    if (!switches || !std::ranges::contains(tactics.switches, *switches)) {
      request.is_worth_a_trial = switches.has_value();
      rows = 0;
    }
  }
  const Batching* batching = rows > 0 ? &*tactics.batching : nullptr;
  signature.check_ranges(order.inputs, batching != nullptr ? batching->input_axes : std::span<const int>());
  if (order.internal) return 0;
  if (tactics.padding && (tactics.merge || replica.card() != nullptr))
    pad(*tactics.padding, signature, batching, request);
  if (batching == nullptr) {
    request.use(prepared_alone(replica, request.inputs));
    return 0;
  }
  request.batching = batching;
  request.rows = rows;
  return route_rows(tactics, replica, order, request);
}

}  // namespace treadle::runtime
