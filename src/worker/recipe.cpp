#include "worker/recipe.hpp"

#include <cstring>

#include "treadle/errors.hpp"

namespace treadle::worker {
namespace {

// Each type's fields are listed once, for writing and for reading. Both ends run the same build.
void fields(auto& io, TensorSpec& it) { io(it.name, it.dtype, it.shape); }
void fields(auto& io, ShapeRange& it) { io(it.min, it.opt, it.max); }
void fields(auto& io, Profile& it) { io(it.shapes, it.values); }
void fields(auto& io, Report& it) { io(it.stats, it.description); }

void fields(auto& io, Opened& it) {
  Signature& signature = it.facts.signature;
  io(signature.inputs, signature.outputs, signature.profiles, signature.axis_names, signature.any_rank,
     it.facts.backend, it.facts.metadata, it.batching.input_axes, it.batching.output_axes, it.is_on_card, it.process,
     it.sources, it.wants_example);
}

void fields(auto& io, Recipe& it) {
  LoadOptions& options = it.options;
  io(it.path, it.stamp, it.spare_path, it.kind, it.settings, it.makes_example, it.environment, it.sources,
     options.devices, options.pad, options.memory_limit, options.max_queue, options.hang_timeout, options.shapes,
     options.precision, options.verify, options.cache, options.plugins, options.allow_host_code, options.batch,
     options.graphs, options.lanes, options.max_batch);
}

/// Writes values, or reads them back over themselves. One thread at a time.
class Archive {
 public:
  Archive() = default;
  explicit Archive(std::string_view bytes) : unread_(bytes), is_reading_(true) {}

  void operator()(auto&... values) { (pass(values), ...); }
  [[nodiscard]] const std::string& written() const noexcept { return written_; }

 private:
  void pass_bytes(void* start, std::size_t size) {
    if (!is_reading_) {
      written_.append(static_cast<const char*>(start), size);
      return;
    }
    require(size);
    std::memcpy(start, unread_.data(), size);
    unread_.remove_prefix(size);
  }

  void require(std::size_t size) const {
    if (is_reading_ && size > unread_.size()) throw InvalidInput("a description of a model is cut short");
  }

  // Each element takes a byte or more, which bounds what a count can make us allocate.
  std::size_t pass_count(std::size_t count) {
    pass(count);
    require(count);
    return count;
  }

  template <class T>
  void pass(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      pass_bytes(&value, sizeof value);
    } else {
      fields(*this, value);
    }
  }

  void pass(bool& value) {
    auto byte = static_cast<char>(value);
    pass(byte);
    value = byte != 0;
  }

  void pass(DType& dtype) {
    pass_bytes(&dtype, sizeof dtype);
    if (dtype > DType::boolean) throw InvalidInput("a tensor is of no known type");
  }

  void pass(std::string& text) {
    text.resize(pass_count(text.size()));
    pass_bytes(text.data(), text.size());
  }

  void pass(std::filesystem::path& path) {
    std::string text = path;
    pass(text);
    path = text;
  }

  void pass(Shape& shape) {
    std::vector<std::int64_t> extents = shape;
    pass(extents);
    shape = extents;
  }

  template <class T>
  void pass(std::vector<T>& values) {
    values.resize(pass_count(values.size()));
    for (T& value : values) pass(value);
  }

  template <class T>
  void pass(std::optional<T>& value) {
    bool is_set = value.has_value();
    pass(is_set);
    if (is_set) pass(value ? *value : value.emplace());
  }

  template <class T>
  void pass(std::map<std::string, T>& map) {
    std::vector<std::pair<std::string, T>> entries(map.begin(), map.end());
    entries.resize(pass_count(entries.size()));
    for (auto& [key, value] : entries) (*this)(key, value);
    map = {entries.begin(), entries.end()};
  }

  std::string written_;
  std::string_view unread_;
  bool is_reading_ = false;
};

std::vector<Tensor> archived(auto value) {
  Archive archive;
  archive(value);
  const std::string& bytes = archive.written();
  return {Tensor::copy_of(view(bytes, {std::ssize(bytes)}))};
}

template <class T>
T restored(std::span<const TensorView> tensors) {
  if (tensors.empty()) throw InvalidInput("a description of a model is missing");
  T value;
  Archive({static_cast<const char*>(tensors.front().data), tensors.front().bytes()})(value);
  return value;
}

}  // namespace

std::vector<Tensor> pack(const Recipe& recipe) {
  std::vector<Tensor> tensors = archived(recipe);
  tensors.insert(tensors.end(), recipe.options.example.begin(), recipe.options.example.end());
  return tensors;
}

Recipe unpack_recipe(std::span<const TensorView> tensors) {
  auto recipe = restored<Recipe>(tensors);
  for (const TensorView& input : tensors.subspan(1)) recipe.options.example.push_back(Tensor::copy_of(input));
  return recipe;
}

std::vector<Tensor> pack(const Opened& opened) { return archived(opened); }
std::vector<Tensor> pack(const Report& report) { return archived(report); }
std::vector<Tensor> pack(const std::vector<Shape>& shapes) { return archived(shapes); }
Opened unpack_opened(std::span<const TensorView> tensors) { return restored<Opened>(tensors); }
Report unpack_report(std::span<const TensorView> tensors) { return restored<Report>(tensors); }
std::vector<Shape> unpack_shapes(std::span<const TensorView> tensors) { return restored<std::vector<Shape>>(tensors); }

std::string state_to_text(const std::map<std::string, std::string>& state) {
  const Tensor bytes = archived(state).front();
  return {static_cast<const char*>(bytes.data()), bytes.bytes()};
}

std::map<std::string, std::string> state_from_text(std::string_view text) {
  return restored<std::map<std::string, std::string>>({{view(text, {std::ssize(text)})}});
}

}  // namespace treadle::worker
