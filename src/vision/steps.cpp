#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <mutex>

#include "core/layout.hpp"
#include "os/files.hpp"
#include "runtime/lifetime.hpp"
#include "treadle/errors.hpp"
#include "vision/geometry.hpp"
#include "vision/on_card.hpp"

namespace treadle::pictures {
namespace {

using runtime::Card;
using vision::Pixels;
using vision::Warp;

constexpr Format plain_pixels{.channels_last = true, .dtype = DType::uint8};

template <class Use>
Tensor using_card(int ordinal, const Use& use) {
  return runtime::quiet_at_exit([&] {
    const runtime::Admission::Ticket using_driver = runtime::hold_off_exit();
    Card& card = Card::get(ordinal);
    return card.explaining_faults([&] { return use(card); });
  });
}

// Pictures that we put on a card, and all that is made from them, share one stream.
vision::Workplace own_workplace(Card& card) {
  struct Streams {
    std::mutex mutex;
    std::map<Card*, device::Handle> by_card;
  };
  auto& streams = os::per_process<Streams>();
  const std::scoped_lock lock(streams.mutex);
  device::Handle& stream = streams.by_card[&card];
  if (!stream) stream = card.device().create_stream(device::most_urgency);
  return {card, stream.get(), true};
}

/// Any picture's upright pixels. One thread.
struct Opened {
  explicit Opened(const TensorView& picture) {
    TensorView view = picture;
    if (vision::is_encoded(picture)) {
      const vision::PictureFile file(picture, usual_max_pixels);
      decoded = file.decode();
      view = vision::upright(decoded, file.header().orientation);
    }
    pixels = vision::pixels_of(view);
  }

  [[nodiscard]] Size size() const { return {pixels.width, pixels.height}; }

  Tensor decoded;
  Pixels pixels{};
};

Tensor run_warps(std::span<const Warp> warps, vision::Target target, DType dtype, Shape shape, Place place) {
  if (!place.on_card()) {
    Tensor result(dtype, std::move(shape));
    target.data = result.data();
    for (const Warp& warp : warps) vision::warp_on_host(warp, target);
    return result;
  }
  return using_card(place.card, [&](Card& card) {
    Tensor result = vision::Workplace{card, place.stream, true}.allocate(dtype, std::move(shape));
    target.data = result.data();
    vision::warp_on_card(card, warps, target, place.stream);
    return result;
  });
}

template <std::size_t Values>
Tensor cut_out(const TensorView& picture, std::span<const float> values, Size size, const Format& format,
               Warp (*make_warp)(const Pixels&, std::span<const float, Values>, Size)) {
  if (values.size() % Values != 0)
    throw InvalidInput(fmt::format("{} values were given, and each row takes {}", values.size(), Values));
  const vision::Target target = vision::target_for(format, size);
  const Opened source(picture);
  std::vector<Warp> warps(values.size() / Values);
  for (std::size_t i = 0; i < warps.size(); ++i) {
    warps[i] = make_warp(source.pixels, values.subspan(i * Values).template first<Values>(), size);
    warps[i].offset = static_cast<std::int64_t>(i) * target.channels * size.width * size.height;
  }
  return run_warps(warps, target, format.dtype, vision::batch_shape(format, size, std::ssize(warps)), picture.place);
}

Tensor without_axis(const Tensor& tensor, int axis) {
  TensorView view = tensor;
  view.shape.erase(view.shape.begin() + axis);
  return {std::move(view), tensor.owner()};
}

bool is_packed_rgb(const TensorView& pixels) {
  return pixels.shape.size() == 3 && pixels.shape[2] == 3 && is_packed(pixels);
}

Tensor packed_rgb(const TensorView& pixels) {
  if (pixels.place.on_card()) return without_axis(normalise(pixels, plain_pixels), 0);
  if (is_packed_rgb(pixels)) return Tensor::copy_of(pixels);
  const Pixels source = vision::pixels_of(pixels);
  Tensor packed(DType::uint8, {source.height, source.width, 3});
  auto* to = static_cast<std::uint8_t*>(packed.data());
  for (int y = 0; y < source.height; ++y) {
    const std::uint8_t* const row = source.data + y * source.row_stride;
    for (int x = 0; x < source.width; ++x, to += 3) {
      const std::uint8_t* const from = row + x * source.column_stride;
      to[0] = from[0];
      to[1] = from[source.channel_stride];
      to[2] = from[2 * source.channel_stride];
    }
  }
  return packed;
}

Tensor upright_rgb(const Tensor& stored, int orientation) {
  return orientation == 1 && is_packed_rgb(stored) ? stored : packed_rgb(vision::upright(stored, orientation));
}

Tensor decode_for_card(Card& card, const TensorView& picture, std::int64_t max_pixels) {
  const vision::Workplace workplace = own_workplace(card);
  if (picture.shape.size() > 1)
    return upright_rgb(workplace.upload(vision::pin(card, is_packed(picture) ? picture : packed_rgb(picture).view())),
                       1);
  const vision::PictureFile file(picture, max_pixels);
  return upright_rgb(workplace.decode(file), file.header().orientation);
}

}  // namespace

Tensor read(const std::filesystem::path& path) {
  constexpr std::uintmax_t most_bytes = std::uintmax_t{1} << 31;
  std::error_code unknown;
  if (std::filesystem::file_size(path, unknown) > most_bytes && !unknown)
    throw InvalidInput(fmt::format("{}: a picture file may be at most {}", path.string(), size_text(most_bytes)));
  try {
    const auto bytes = std::make_shared<std::string>(os::read_file(path));
    return {{.data = bytes->data(), .dtype = DType::uint8, .shape = {std::ssize(*bytes)}}, bytes};
  } catch (const ModelError& error) {
    throw InvalidInput(fmt::format("{}: {}", path.string(), error.what()));
  }
}

TensorView swap_red_blue(const TensorView& picture) {
  if (picture.shape.size() != 3 || picture.shape[2] < 3 || picture.shape[2] > 4) return picture;
  TensorView swapped = slice(picture, 2, 2, 1);
  swapped.strides = strides_of(picture);
  swapped.strides[2] = -swapped.strides[2];
  swapped.shape[2] = 3;
  return swapped;
}

Size size_of(const TensorView& picture) {
  if (vision::is_encoded(picture)) return vision::PictureFile(picture, INT64_MAX).upright_size();
  return {static_cast<int>(picture.shape[1]), static_cast<int>(picture.shape[0])};
}

Tensor decode(const TensorView& picture, int card, std::int64_t max_pixels) {
  const bool is_file = vision::is_encoded(picture);
  if (picture.place.on_card()) {
    Tensor packed = packed_rgb(picture);
    if (card == picture.place.card) return packed;
    return card == Place::host ? to_host(packed) : decode(to_host(packed), card);
  }
  if (card != Place::host) return using_card(card, [&](Card& on) { return decode_for_card(on, picture, max_pixels); });
  if (!is_file) return packed_rgb(picture);
  const vision::PictureFile file(picture, max_pixels);
  return upright_rgb(file.decode(), file.header().orientation);
}

Tensor resize(const TensorView& picture, const Resizing& resizing) {
  return without_axis(normalise(picture, plain_pixels, resizing), 0);
}

Tensor normalise(const TensorView& picture, const Format& format, const std::optional<Resizing>& resizing) {
  return without_axis(clip(std::span(&picture, 1), format, resizing), format.channels_last ? 1 : 2);
}

Tensor crop(const TensorView& picture, std::span<const float> boxes, Size size, const Format& format) {
  return cut_out(picture, boxes, size, format, vision::cropping_warp);
}

Tensor align(const TensorView& picture, std::span<const float> keypoints, Size size, const Format& format) {
  return cut_out(picture, keypoints, size, format, vision::aligning_warp);
}

Tensor clip(std::span<const TensorView> frames, const Format& format, const std::optional<Resizing>& resizing) {
  if (frames.empty()) throw InvalidInput("a clip needs at least one frame");
  const Place where = frames.front().place;
  std::vector<Opened> sources;
  std::vector<Warp> warps;
  Size size;
  for (const TensorView& frame : frames) {
    if (frame.place.card != where.card || frame.place.stream != where.stream)
      throw InvalidInput(fmt::format("frame {} is not on the same device and stream as the first", warps.size()));
    const Opened& source = sources.emplace_back(frame);
    const Resizing wanted = resizing.value_or(Resizing{source.size()});
    const Placement placement = place(source.size(), wanted);
    if (warps.empty()) size = placement.size;
    if (placement.size != size) {
      throw InvalidInput(fmt::format("frame {} comes to {}x{}, and the first to {}x{}", warps.size(),
                                     placement.size.width, placement.size.height, size.width, size.height));
    }
    warps.push_back(vision::resizing_warp(source.pixels, wanted));
  }
  const vision::Target target = vision::target_for(format, size, std::ssize(frames));
  for (std::size_t i = 0; i < warps.size(); ++i)
    warps[i].offset = static_cast<std::int64_t>(i) * size.height * target.row_stride;
  Shape shape = vision::batch_shape(format, size, 1);
  shape.insert(shape.begin() + (format.channels_last ? 1 : 2), std::ssize(frames));
  return run_warps(warps, target, format.dtype, std::move(shape), where);
}

std::string encode(const TensorView& picture, std::string_view type) {
  std::string name(type);
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (name != "jpeg" && name != "jpg" && name != "png")
    throw InvalidInput(fmt::format("a picture is written as 'jpeg', 'jpg' or 'png', not '{}'", type));
  return (name == "png" ? vision::encode_png : vision::encode_jpeg)(decode(picture));
}

void save(const TensorView& picture, const std::filesystem::path& path) {
  try {
    os::replace_file(std::filesystem::absolute(path), {encode(picture, path.extension().string().erase(0, 1))});
  } catch (const std::filesystem::filesystem_error& error) {
    throw InvalidInput(fmt::format("{} cannot be written: {}", path.string(), error.code().message()));
  }
}

Tensor to_host(const TensorView& tensor) {
  if (!tensor.place.on_card()) return Tensor::copy_of(tensor);
  return using_card(tensor.place.card, [&](Card& card) {
    const device::Handle pinned = card.allocate(device::Memory::pinned, aligned(tensor.bytes()));
    const TensorView copy{.data = pinned.get(), .dtype = tensor.dtype, .shape = tensor.shape};
    card.device().copy_tensor(copy, tensor, tensor.place.stream);
    card.device().drain(tensor.place.stream);
    return Tensor::copy_of(copy);
  });
}

}  // namespace treadle::pictures
