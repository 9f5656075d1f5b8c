// messages.proto's messages as JSON, which is how the rest of the server sees them. Safe from any thread.
// In JSON that comes from here, every field is present but messages that were not given.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace treadle::server {

using Json = nlohmann::json;

[[nodiscard]] Json from_protobuf(std::string_view type, std::string_view bytes);
/// From protobuf's text format.
[[nodiscard]] Json from_pbtxt(std::string_view type, const std::string& text);
/// Checks JSON text against the type.
[[nodiscard]] Json from_json_text(std::string_view type, const std::string& text);
[[nodiscard]] std::string to_protobuf(std::string_view type, const Json& message);
[[nodiscard]] std::string to_json_text(const Json& value);
[[nodiscard]] std::string text_at(const Json& object, const char* key);

}  // namespace treadle::server
