#pragma once

#include <nlohmann/json.hpp>

#include "terminal.hpp"
#include "treadle/io.hpp"

namespace treadle::cli {

using Json = nlohmann::ordered_json;

/// Prints one line of ASCII. Bytes that are not UTF-8, as a file's name may have, become U+FFFD.
inline void say_json(const Json& value) { say(value.dump(-1, ' ', true, Json::error_handler_t::replace)); }

[[nodiscard]] inline Json to_json(const TensorSpec& spec) {
  return {{"name", spec.name}, {"dtype", name_of(spec.dtype)}, {"shape", spec.shape}};
}

}  // namespace treadle::cli
