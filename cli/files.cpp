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

SavedRequest::SavedRequest(const std::vector<std::string>& arguments) {
  for (const std::string& argument : arguments) {
    const std::size_t equals = argument.find('=');
    std::error_code unreadable;
    const bool is_named = equals != std::string::npos && !fs::exists(argument, unreadable);
    const fs::path& path = files_.emplace_back(is_named ? argument.substr(equals + 1) : argument);
    try {
      add_file(path, is_named ? argument.substr(0, equals) : "");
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
    return name.empty() || (name.starts_with("arr_") && std::ranges::count(inputs, name, &TensorSpec::name) == 0);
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

fs::path prepare_output(const fs::path& path, const std::vector<fs::path>& sources) {
  const auto refusal = [&](const std::string& reason) {
    return InvalidInput(fmt::format("cannot write {}: {}", path.string(), reason));
  };
  std::error_code error;
  fs::path target = fs::weakly_canonical(fs::absolute(path), error);
  if (error) throw refusal(error.message());
  if (!target.has_filename() || (fs::exists(target) && !fs::is_regular_file(target)))
    throw refusal("it is not an ordinary file");
  if (std::ranges::any_of(sources, [&](const fs::path& source) { return fs::equivalent(source, target, error); }))
    throw refusal("it is one of the files to read");
  fs::create_directories(target.parent_path(), error);
  if (error) throw refusal(error.message());
  if (access(target.parent_path().c_str(), W_OK) != 0) throw refusal(std::generic_category().message(errno));
  return target;
}

}  // namespace treadle::cli
