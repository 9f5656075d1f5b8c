#pragma once

#include "vision/codecs/codec.hpp"

namespace treadle::vision {

/// A picture file in someone else's memory, told apart by content. Constant once made, and then safe from any thread.
class PictureFile {
 public:
  /// Reads only the header. Throws InvalidInput where that is damaged, unknown, or claims more than `max_pixels`.
  PictureFile(const TensorView& bytes, std::int64_t max_pixels);

  [[nodiscard]] const Header& header() const noexcept { return header_; }
  [[nodiscard]] pictures::Size upright_size() const noexcept;
  /// The pixels as stored, on the host. Throws InvalidInput where the file is damaged.
  [[nodiscard]] Tensor decode() const;
  /// What to give decoding hardware, if the file is a whole JPEG of a kind that it takes. Otherwise empty.
  [[nodiscard]] std::string plain_jpeg() const;

 private:
  std::string_view file_;
  const Codec& codec_;
  Header header_;
};

}  // namespace treadle::vision
