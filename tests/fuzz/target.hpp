// What each fuzz target defines, and what it may use. A target runs on one thread.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace treadle::fuzz {

/// Inputs to start from: sound ones, and each that once found a fault.
[[nodiscard]] std::vector<std::string> samples();

/// Gives the bytes to the code under test, and catches only the errors that it promises.
void feed(std::string_view bytes);

/// Ends the program, which is how a fuzzer learns of a wrong result.
inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "this does not hold: %s\n", what);
  std::abort();
}

/// An empty folder, which is removed at exit.
inline const std::filesystem::path& scratch_folder() {
  static const struct Folder {
    std::filesystem::path path = mkdtemp((std::filesystem::temp_directory_path() / "fuzz-XXXXXX").string().data());
    ~Folder() {
      std::error_code ignored;
      remove_all(path, ignored);
    }
  } folder;
  return folder.path;
}

}  // namespace treadle::fuzz
