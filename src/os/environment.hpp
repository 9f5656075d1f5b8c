// What this process finds around it. Every function is safe from any thread.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace treadle::os {

/// The variable's value, or empty.
[[nodiscard]] std::string environment(const char* name);
/// Has `environment` give these values on this thread, until it is called again. They must last until then.
void override_environment(const std::map<std::string, std::string>* values) noexcept;
/// Sets the variable unless it is set. The C library does not order this against other threads' reading, so it is only
/// for a vendor's library that can be told in no other way, and once.
void set_environment_default(const char* name, const char* value);

/// Whether the system shows an NVIDIA card. Does not start CUDA, which would not survive a later fork.
[[nodiscard]] bool has_nvidia_card();

/// The user's own folder for caches; empty where there is none.
[[nodiscard]] std::filesystem::path user_cache_folder();

}  // namespace treadle::os
