// libjpeg-turbo. Its errors leave as exceptions, which unwind through its frames as its own longjmp would.
#include <cstdio>
// jpeglib.h needs FILE, and jerror.h needs jpeglib.h.
#include <jpeglib.h>

#include <jerror.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "treadle/errors.hpp"
#include "vision/codecs/codec.hpp"
#include "vision/codecs/jpeg_scan.hpp"

namespace treadle::vision {
namespace {

[[noreturn]] void throw_jpeg_error(j_common_ptr codec) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  codec->err->format_message(codec, message.data());
  throw InvalidInput(message.data());
}

// libjpeg only warns of lost data, and makes up the pixels. Its other warnings are of quirks that cameras have.
void judge_jpeg_warning(j_common_ptr codec, int level) {
  const int code = codec->err->msg_code;
  if (level >= 0) return;
  ++codec->err->num_warnings;
  if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) throw_jpeg_error(codec);
  // A single scan that lacks only the end marker is whole, and one that lacks more hits the marker put in its place.
  const auto* const reader = reinterpret_cast<j_decompress_ptr>(codec);
  const bool is_single_scan = reader->progressive_mode == 0 && reader->arith_code == 0 &&
                              reader->comps_in_scan == reader->num_components && reader->comps_in_scan > 0;
  if (code == JWRN_JPEG_EOF && !is_single_scan) throw_jpeg_error(codec);
}

// Each scan is a pass over the whole picture, and takes only a few bytes to ask for.
void limit_jpeg_scans(j_common_ptr codec) {
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number > 100) throw InvalidInput("it has over 100 scans");
}

/// One thread.
template <class State>
struct JpegSession {
  JpegSession() {
    state.err = jpeg_std_error(&errors);
    errors.error_exit = throw_jpeg_error;
    errors.emit_message = judge_jpeg_warning;
  }
  JpegSession(const JpegSession&) = delete;
  JpegSession& operator=(const JpegSession&) = delete;
  ~JpegSession() { jpeg_destroy(reinterpret_cast<j_common_ptr>(&state)); }

  jpeg_error_mgr errors{};
  State state{};
};

void start_jpeg(jpeg_decompress_struct& jpeg, std::string_view file, bool keep_exif) {
  jpeg_create_decompress(&jpeg);
  jpeg_mem_src(&jpeg, bytes_of(file), file.size());
  if (keep_exif) jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(&jpeg, TRUE);
}

bool is_plain_component(const jpeg_decompress_struct& jpeg, const jpeg_component_info& component) {
  const int index = component.component_index;
  const jpeg_component_info& first_of_its_kind = jpeg.comp_info[std::min(index, 1)];
  const JQUANT_TBL* const steps =
      component.quant_tbl_no < NUM_QUANT_TBLS ? jpeg.quant_tbl_ptrs[component.quant_tbl_no] : nullptr;
  return jpeg.cur_comp_info[index] == &component && component.v_samp_factor <= component.h_samp_factor &&
         component.h_samp_factor <= (index == 0 && jpeg.num_components == 3 ? 2 : 1) && steps != nullptr &&
         std::ranges::all_of(steps->quantval, [](int step) { return step >= 1 && step <= 255; }) &&
         component.dc_tbl_no == first_of_its_kind.dc_tbl_no && component.ac_tbl_no == first_of_its_kind.ac_tbl_no &&
         std::max(component.dc_tbl_no, component.ac_tbl_no) < NUM_HUFF_TBLS;
}

bool is_plain_jpeg(const jpeg_decompress_struct& jpeg) {
  // The hardware keeps buffers for the largest picture that it has seen, on each of its engines.
  constexpr std::size_t most_pixels = 1 << 25;
  constexpr unsigned longest_side = 16384;
  return jpeg.err->num_warnings == 0 && jpeg.progressive_mode == 0 && jpeg.arith_code == 0 && jpeg.Ss == 0 &&
         jpeg.Se == 63 && jpeg.Ah + jpeg.Al == 0 && jpeg.comps_in_scan == jpeg.num_components &&
         (jpeg.jpeg_color_space == JCS_YCbCr || jpeg.jpeg_color_space == JCS_GRAYSCALE) &&
         std::size_t{jpeg.image_width} * jpeg.image_height <= most_pixels &&
         std::max(jpeg.image_width, jpeg.image_height) <= longest_side &&
         std::all_of(jpeg.comp_info, jpeg.comp_info + jpeg.num_components,
                     [&](const jpeg_component_info& component) { return is_plain_component(jpeg, component); });
}

// With no codes, where the file has no such table.
HuffmanTable huffman_table_of(const JHUFF_TBL* given) {
  HuffmanTable table;
  if (given == nullptr) return table;
  std::copy_n(given->bits + 1, table.counts.size(), table.counts.begin());
  table.symbols.assign(given->huffval, given->huffval + std::reduce(table.counts.begin(), table.counts.end(), 0));
  return table;
}

ScanLayout scan_layout_of(const jpeg_decompress_struct& jpeg) {
  const auto units_in = [](std::size_t pixels, int blocks) { return (pixels + 8 * blocks - 1) / (8 * blocks); };
  ScanLayout layout{
      .units = units_in(jpeg.image_width, jpeg.max_h_samp_factor) * units_in(jpeg.image_height, jpeg.max_v_samp_factor),
      .units_between_restarts = jpeg.restart_interval};
  for (const jpeg_component_info& component : std::span(jpeg.comp_info, jpeg.num_components)) {
    if (component.component_index < 2) {
      layout.tables.push_back({huffman_table_of(jpeg.dc_huff_tbl_ptrs[component.dc_tbl_no]),
                               huffman_table_of(jpeg.ac_huff_tbl_ptrs[component.ac_tbl_no])});
    }
    layout.unit.insert(layout.unit.end(), component.h_samp_factor * component.v_samp_factor,
                       std::min(component.component_index, 1));
  }
  return layout;
}

using Bytes = std::vector<int>;

std::string jpeg_segment(int marker, const Bytes& content) {
  const std::size_t length = content.size() + 2;
  std::string segment{'\xFF', static_cast<char>(marker), static_cast<char>(length / 256), static_cast<char>(length)};
  return segment.append(content.begin(), content.end());
}

// A file holds its steps by diagonals, up and down in turn.
Bytes in_zigzag_order(const JQUANT_TBL& steps, int number) {
  Bytes content{number};
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = std::max(0, diagonal - 7); i <= std::min(diagonal, 7); ++i)
      content.push_back(steps.quantval[diagonal % 2 == 0 ? 8 * (diagonal - i) + i : 8 * i + diagonal - i]);
  }
  return content;
}

// What libjpeg found, as libjpeg would write it.
std::string plain_jpeg_header(const jpeg_decompress_struct& jpeg, const ScanLayout& layout) {
  std::string header = "\xFF\xD8" + jpeg_segment(0xE0, {'J', 'F', 'I', 'F', 0, 1, 1, 0, 0, 1, 0, 1, 0, 0});
  const auto [width, height] = pictures::Size(jpeg.image_width, jpeg.image_height);
  Bytes frame{8, height / 256, height, width / 256, width, jpeg.num_components};
  Bytes scan{jpeg.num_components};
  std::vector<int> steps_written;
  for (const jpeg_component_info& component : std::span(jpeg.comp_info, jpeg.num_components)) {
    const int index = component.component_index;
    const auto steps =
        static_cast<int>(std::ranges::find(steps_written, component.quant_tbl_no) - steps_written.begin());
    if (steps == std::ssize(steps_written)) {
      steps_written.push_back(component.quant_tbl_no);
      header += jpeg_segment(0xDB, in_zigzag_order(*jpeg.quant_tbl_ptrs[component.quant_tbl_no], steps));
    }
    frame.insert(frame.end(), {index + 1, 16 * component.h_samp_factor + component.v_samp_factor, steps});
    scan.insert(scan.end(), {index + 1, index == 0 ? 0x00 : 0x11});
  }
  header += jpeg_segment(0xC0, frame);
  for (int i = 0; i < 2 * std::ssize(layout.tables); ++i) {
    const HuffmanTable& table = i % 2 == 0 ? layout.tables[i / 2].dc : layout.tables[i / 2].ac;
    Bytes content{16 * (i % 2) + i / 2};
    content.insert(content.end(), table.counts.begin(), table.counts.end());
    content.insert(content.end(), table.symbols.begin(), table.symbols.end());
    header += jpeg_segment(0xC4, content);
  }
  if (const int units = static_cast<int>(jpeg.restart_interval); units != 0)
    header += jpeg_segment(0xDD, {units / 256, units});
  scan.insert(scan.end(), {0, 63, 0});
  return header + jpeg_segment(0xDA, scan);
}

Header read_jpeg_header(std::string_view file) {
  JpegSession<jpeg_decompress_struct> session;
  jpeg_decompress_struct& jpeg = session.state;
  start_jpeg(jpeg, file, true);
  Header header{.size = {static_cast<int>(jpeg.image_width), static_cast<int>(jpeg.image_height)}};
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view block(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (!block.starts_with("Exif")) continue;
    header.orientation = exif_orientation(block);
    break;
  }
  return header;
}

Tensor decode_jpeg(std::string_view file, pictures::Size size) {
  JpegSession<jpeg_decompress_struct> session;
  jpeg_decompress_struct& jpeg = session.state;
  start_jpeg(jpeg, file, false);
  jpeg_progress_mgr progress{.progress_monitor = limit_jpeg_scans};
  jpeg.progress = &progress;
  jpeg_start_decompress(&jpeg);
  if (jpeg.out_color_space == JCS_UNKNOWN || size != pictures::Size(jpeg.output_width, jpeg.output_height))
    throw InvalidInput("its colours are of no known kind");
  Tensor pixels(DType::uint8, {size.height, size.width, jpeg.output_components});
  const std::span levels = pixels.values<std::uint8_t>();
  std::vector<JSAMPROW> rows(size.height);
  for (std::size_t row = 0; row < rows.size(); ++row) rows[row] = &levels[row * (levels.size() / rows.size())];
  while (jpeg.output_scanline < jpeg.output_height)
    jpeg_read_scanlines(&jpeg, &rows[jpeg.output_scanline], jpeg.output_height - jpeg.output_scanline);
  // Inks are stored inverted, as Adobe's programs write them.
  for (std::size_t at = 0; jpeg.out_color_space == JCS_CMYK && at < levels.size(); at += 4) {
    for (std::uint8_t& level : levels.subspan(at, 3)) level = (level * levels[at + 3] + 127) / 255;
  }
  return pixels;
}

}  // namespace

constinit const Codec jpeg_codec{"JPEG", [](std::string_view file) { return file.starts_with("\xFF\xD8"); },
                                 read_jpeg_header, decode_jpeg};

std::string as_plain_jpeg(std::string_view file) {
  JpegSession<jpeg_decompress_struct> session;
  jpeg_decompress_struct& jpeg = session.state;
  start_jpeg(jpeg, file, false);
  if (!is_plain_jpeg(jpeg)) return {};
  const ScanLayout layout = scan_layout_of(jpeg);
  const std::string_view data = file.substr(file.size() - jpeg.src->bytes_in_buffer);
  const std::size_t length = length_of_whole_scan(data, layout);
  if (length == 0) return {};
  std::string plain = plain_jpeg_header(jpeg, layout);
  plain += data.substr(0, length);
  return plain;
}

std::string encode_jpeg(const Tensor& pixels) {
  // Room for noise, so that libjpeg never takes memory of its own.
  std::string file(2 * (pixels.shape()[0] + 16) * (pixels.shape()[1] + 16) * 3 + 2048, '\0');
  auto* start = reinterpret_cast<unsigned char*>(file.data());
  unsigned long length = file.size();
  JpegSession<jpeg_compress_struct> session;
  jpeg_compress_struct& jpeg = session.state;
  session.errors.emit_message = [](j_common_ptr, int) {};
  jpeg_create_compress(&jpeg);
  jpeg_mem_dest(&jpeg, &start, &length);
  jpeg.image_height = pixels.shape()[0];
  jpeg.image_width = pixels.shape()[1];
  jpeg.input_components = 3;
  jpeg.in_color_space = JCS_RGB;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, 90, TRUE);
  jpeg_start_compress(&jpeg, TRUE);
  while (jpeg.next_scanline < jpeg.image_height) {
    JSAMPROW row = static_cast<JSAMPROW>(pixels.data()) + std::size_t{3} * jpeg.next_scanline * jpeg.image_width;
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  return file.substr(0, length);
}

}  // namespace treadle::vision
