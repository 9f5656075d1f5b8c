#include "wire/compression.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <memory>
#include <new>

#include "base/failure.hpp"

namespace treadle::server {
namespace {

constexpr int with_gzip_header = 16;
constexpr int with_either_header = 32;

z_stream stream_over(std::string_view input) {
  return {.next_in = reinterpret_cast<const Bytef*>(input.data()), .avail_in = static_cast<uInt>(input.size())};
}

}  // namespace

void inflate_into(Buffer& out, std::string_view packed, std::string_view coding, std::size_t most) {
  if (coding != "gzip" && coding != "deflate") refuse(Code::unsupported, "'{}' is not gzip or deflate", coding);
  z_stream stream = stream_over(packed);
  if (inflateInit2(&stream, MAX_WBITS + with_either_header) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream, inflateEnd);
  for (int outcome = Z_OK; outcome != Z_STREAM_END || stream.avail_in > 0;) {
    if (outcome == Z_STREAM_END) inflateReset(&stream);  // gzip files may be joined end to end.
    if (out.room().empty()) out.reserve(std::min(most + 1, std::max(Buffer::small, 2 * out.size())));
    const std::span<char> room = out.room();
    stream.next_out = reinterpret_cast<Bytef*>(room.data());
    stream.avail_out = room.size();
    outcome = inflate(&stream, Z_NO_FLUSH);
    if (outcome != Z_OK && outcome != Z_STREAM_END)
      refuse(Code::invalid, "the compressed request is damaged or cut short");
    out.filled(room.size() - stream.avail_out);
    if (out.size() > most) refuse(Code::too_large, "the request inflates to more than the limit of {} bytes", most);
  }
}

std::string deflated(std::string_view data, bool gzip) {
  z_stream stream = stream_over(data);
  const int window = MAX_WBITS + (gzip ? with_gzip_header : 0);
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, window, 8, Z_DEFAULT_STRATEGY) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream, deflateEnd);
  std::string packed(deflateBound(&stream, data.size()), '\0');
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  return packed;
}

}  // namespace treadle::server
