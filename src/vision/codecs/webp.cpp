// libwebp. An animation gives its first frame.
#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>

#include "treadle/errors.hpp"
#include "vision/codecs/codec.hpp"

namespace treadle::vision {
namespace {

constexpr const char* webp_damage = "it is cut off or damaged";

using Demuxer = std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)>;

Demuxer open_webp(std::string_view file) {
  const WebPData data{bytes_of(file), file.size()};
  Demuxer chunks(WebPDemux(&data), WebPDemuxDelete);
  if (!chunks) throw InvalidInput(webp_damage);
  return chunks;
}

Header read_webp_header(std::string_view file) {
  const Demuxer chunks = open_webp(file);
  WebPChunkIterator exif{};
  WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif);
  return {{static_cast<int>(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH)),
           static_cast<int>(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT))},
          exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size})};
}

Tensor decode_webp(std::string_view file, pictures::Size size) {
  const Demuxer chunks = open_webp(file);
  WebPIterator frame{};
  // The demuxer has checked that each frame lies within the canvas.
  if (WebPDemuxGetFrame(chunks.get(), 1, &frame) == 0) throw InvalidInput(webp_damage);
  Tensor pixels(DType::uint8, {size.height, size.width, 3});
  const std::span canvas = pixels.values<std::uint8_t>();
  if (size != pictures::Size{frame.width, frame.height}) std::ranges::fill(canvas, 0);
  const std::span rest = canvas.subspan(3 * (static_cast<std::size_t>(frame.y_offset) * size.width + frame.x_offset));
  if (WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, rest.data(), rest.size(), 3 * size.width) == nullptr)
    throw InvalidInput(webp_damage);
  return pixels;
}

}  // namespace

constinit const Codec webp_codec{
    "WebP", [](std::string_view file) { return file.starts_with("RIFF") && file.find("WEBP", 8) == 8; },
    read_webp_header, decode_webp};

}  // namespace treadle::vision
