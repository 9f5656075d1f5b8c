#include "picture_files.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "files.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {
namespace {

namespace fs = std::filesystem;

bool has_extension(const fs::path& path, std::initializer_list<std::string_view> extensions) {
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return std::ranges::contains(extensions, extension);
}

// Hidden files, links to folders and the copies of an earlier run are passed over.
void add_folder(const fs::path& folder, const fs::path& within, const fs::path& copies,
                std::vector<PictureFile>& files) {
  std::error_code error;
  std::vector<fs::directory_entry> entries(fs::directory_iterator(folder, error), {});
  if (error) files.push_back({.path = folder, .trouble = "cannot read the folder: " + error.message()});
  std::ranges::sort(entries);
  for (const fs::directory_entry& entry : entries) {
    const fs::path name = entry.path().filename();
    if (name.string().starts_with('.')) continue;
    if (entry.is_directory(error)) {
      if (!entry.is_symlink(error) && !fs::equivalent(entry, copies, error))
        add_folder(entry, within / name, copies, files);
    } else if (has_extension(name, {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".heic",
                                    ".heif", ".avif"})) {
      files.push_back({entry, within / name});
    }
  }
}

void place_copies(const fs::path& copies, bool overwrite, std::vector<PictureFile>& files) {
  std::error_code ignored;
  std::set<fs::path> originals;
  for (const PictureFile& file : files)
    originals.insert(fs::weakly_canonical(fs::absolute(file.path, ignored), ignored));
  std::set<fs::path> taken;
  const auto take = [&](const fs::path& place) {
    return taken.insert(place).second && (overwrite || !fs::exists(fs::symlink_status(place, ignored)));
  };
  const auto spare_originals = [&](const fs::path& place) {
    if (originals.contains(fs::weakly_canonical(fs::absolute(place), ignored)))
      throw InvalidInput(fmt::format("a drawn copy would replace {}; draw into another folder", place.string()));
  };
  for (PictureFile& file : files) {
    if (file.copy.empty()) continue;
    fs::path wanted = copies / file.copy;
    if (!has_extension(wanted, {".jpg", ".jpeg", ".png"})) wanted += ".png";
    spare_originals(wanted);
    file.copy = wanted;
    for (int number = 2; !take(file.copy); ++number)
      file.copy.replace_filename(fmt::format("{}-{}{}", wanted.stem().string(), number, wanted.extension().string()));
    spare_originals(file.copy);
  }
  prepare_folder(copies);
}

}  // namespace

std::vector<PictureFile> find_pictures(const std::vector<std::string>& arguments, const fs::path& copies,
                                       bool overwrite) {
  std::vector<PictureFile> files;
  for (const fs::path path : arguments) {
    const std::size_t before = files.size();
    if (std::error_code unreadable; fs::is_directory(path, unreadable)) {
      add_folder(path, "", copies, files);
    } else if (fs::is_other(path, unreadable)) {
      files.push_back({.path = path, .trouble = "a picture cannot come from a pipe or a device; save it to a file"});
    } else {
      files.push_back({path, path.filename()});
    }
    if (files.size() == before) files.push_back({.path = path, .trouble = "the folder holds no pictures"});
  }
  if (!copies.empty()) {
    place_copies(copies, overwrite, files);
  } else {
    for (PictureFile& file : files) file.copy.clear();
  }
  return files;
}

}  // namespace treadle::cli
