#include "npz.hpp"

#include <fmt/format.h>
#include <zip.h>

#include <array>
#include <deque>
#include <memory>

#include "npy.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

Archive open_archive(const std::filesystem::path& path, int flags) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), flags, &code), zip_discard);
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  throw InvalidInput(code == ZIP_ER_NOZIP ? "it is cut off; copy it again" : "it cannot be opened: " + reason);
}

Tensor read_member(zip_t* archive, const zip_stat_t& member) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(archive, member.index, 0), zip_fclose);
  if (!file) throw InvalidInput(zip_strerror(archive));
  const auto read = [&](char* to, std::size_t count) {
    for (zip_int64_t got = 0; count > 0; to += got, count -= got) {
      got = zip_fread(file.get(), to, std::min<std::size_t>(count, 1 << 30));
      if (got < 0) throw InvalidInput(fmt::format("it is damaged ({}); copy it again", zip_file_strerror(file.get())));
      if (got == 0) return false;
    }
    return true;
  };
  Tensor tensor = read_npy(read, member.size);
  // The checksum is compared only at the member's end.
  if (char beyond = 0; read(&beyond, 1)) throw InvalidInput("it holds more than its header says; save it again");
  return tensor;
}

}  // namespace

std::vector<std::pair<std::string, Tensor>> read_npz(const std::filesystem::path& path) {
  const Archive archive = open_archive(path, ZIP_RDONLY);
  std::vector<std::pair<std::string, Tensor>> arrays;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t member;
    if (zip_stat_index(archive.get(), i, 0, &member) != 0) throw InvalidInput(zip_strerror(archive.get()));
    const std::string_view name = member.name;
    // A folder zipped by hand holds more than arrays, and on a Mac a shadow of each.
    if (!name.ends_with(".npy") || name.starts_with("__MACOSX/")) continue;
    try {
      arrays.emplace_back(name.substr(0, name.size() - 4), read_member(archive.get(), member));
    } catch (const InvalidInput& error) {
      throw InvalidInput(fmt::format("{}: {}", name, error.what()));
    }
  }
  if (arrays.empty()) throw InvalidInput("it holds no arrays; save them with numpy.savez");
  return arrays;
}

void write_npz(const std::filesystem::path& path, const Outputs& outputs) {
  std::deque<std::string> headers;
  Archive archive = open_archive(path, ZIP_CREATE | ZIP_TRUNCATE);
  const auto check = [&](bool succeeded) {
    if (!succeeded) throw Error(fmt::format("cannot write {}: {}", path.string(), zip_strerror(archive.get())));
  };
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    std::string& header = headers.emplace_back(npy_header(outputs[i]));
    const std::array<zip_buffer_fragment_t, 2> pieces{
        {{reinterpret_cast<zip_uint8_t*>(header.data()), header.size()},
         {static_cast<zip_uint8_t*>(outputs[i].data()), outputs[i].bytes()}}};
    zip_source_t* const source = zip_source_buffer_fragment(archive.get(), pieces.data(), pieces.size(), 0);
    check(source != nullptr);
    const zip_int64_t index = zip_file_add(archive.get(), (outputs.name(i) + ".npy").c_str(), source, 0);
    if (index < 0) zip_source_free(source);
    check(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  check(zip_close(archive.get()) == 0);
  std::ignore = archive.release();
}

}  // namespace treadle::cli
