#include "files.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "core/signature.hpp"
#include "npy.hpp"
#include "npz.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {

namespace fs = std::filesystem;

std::pair<std::string, fs::path> name_and_file(const std::string& argument) {
  const std::size_t equals = argument.find('=');
  if (std::error_code unreadable; equals == std::string::npos || fs::exists(argument, unreadable))
    return {"", argument};
  return {argument.substr(0, equals), argument.substr(equals + 1)};
}

SavedRequest::SavedRequest(const std::vector<std::string>& arguments) {
  for (const std::string& argument : arguments) {
    const auto [name, path] = name_and_file(argument);
    try {
      add_file(path, name);
    } catch (const InvalidInput& error) {
      throw InvalidInput(fmt::format("{}: {}", path.string(), error.what()));
    }
  }
}

void SavedRequest::add_file(const fs::path& path, const std::string& name) {
  std::ifstream file(path, std::ios::binary);
  const int first = file.peek();
  if (file.fail()) throw InvalidInput("cannot read the file: " + std::generic_category().message(errno));
  if (first != 'P') {
    std::error_code is_a_pipe;  // Whose size then reads as the largest.
    const auto read = [&](char* to, std::size_t count) { return !file.read(to, std::streamsize(count)).fail(); };
    tensors_.push_back(read_npy(read, fs::file_size(path, is_a_pipe)));
    names_.push_back(name);
    return;
  }
  if (file.ignore().get() != 'K') throw InvalidInput("it is not a NumPy array; save one with numpy.save");
  if (!fs::is_regular_file(path)) throw InvalidInput("an .npz cannot come from a pipe; save it to a file");
  auto arrays = read_npz(path);
  if (!name.empty() && arrays.size() != 1)
    throw InvalidInput(fmt::format("it holds {} arrays, and input '{}' takes one", arrays.size(), name));
  for (auto& [own_name, tensor] : arrays) {
    tensors_.push_back(std::move(tensor));
    names_.push_back(name.empty() ? own_name : name);
  }
}

std::vector<Tensor> SavedRequest::arranged(const std::vector<TensorSpec>& inputs) const {
  // numpy.savez calls its unnamed arrays arr_0, arr_1 and so on.
  const auto is_positional = [&](const std::string& name) {
    return name.empty() || (name.starts_with("arr_") && !std::ranges::contains(inputs, name, &TensorSpec::name));
  };
  Inputs given(std::vector<TensorView>(tensors_.begin(), tensors_.end()));
  if (std::ranges::none_of(names_, is_positional)) {
    given.names = names_;
  } else if (!std::ranges::all_of(names_, is_positional)) {
    throw InvalidInput("some inputs are named and some are not; give each as NAME=FILE, or none");
  }
  const auto owner = std::make_shared<std::vector<Tensor>>(tensors_);
  std::vector<Tensor> request;
  for (const TensorView& view : arrange(inputs, std::move(given))) request.emplace_back(view, owner);
  return request;
}

void prepare_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) throw InvalidInput(fmt::format("cannot write in {}: {}", folder.string(), error.message()));
}

void refuse_to_replace(const fs::path& output, const fs::path& source) {
  if (std::error_code absent; fs::equivalent(source, fs::weakly_canonical(output, absent), absent))
    throw InvalidInput(fmt::format("cannot write {}: it is one of the files to read", output.string()));
}

fs::path prepare_output(const fs::path& path, const std::vector<fs::path>& sources) {
  const auto refusal = [&](const std::string& reason) {
    return InvalidInput(fmt::format("cannot write {}: {}", path.string(), reason));
  };
  std::error_code error;
  fs::path target = fs::weakly_canonical(fs::absolute(path), error);
  if (error) throw refusal(error.message());
  if (!target.has_filename() || (fs::exists(target) && !fs::is_regular_file(target)))
    throw refusal("it is not an ordinary file");
  for (const fs::path& source : sources) refuse_to_replace(path, source);
  // Renaming a new file over it would get past its permissions.
  if (access(target.c_str(), W_OK) != 0 && errno != ENOENT) throw refusal(std::generic_category().message(errno));
  prepare_folder(target.parent_path());
  return target;
}

}  // namespace treadle::cli
