// The functions that kernels call. They hold no state, so a kernel that is loaded on its own can
// carry a copy and still use the runtime of the process.
#include <cstring>

#include "runtime/kernel.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

using halyard::runtime::Frame;

extern "C" {

int halide_do_par_for(Frame* frame, halyard::runtime::LoopBody body, int min, int extent,
                      void* closure) {
  static_cast<halyard::runtime::CpuHost*>(frame->host)->parallel_for(body, min, extent, closure);
  return 0;
}

int32_t halyard_plan(Frame* frame, const char* refusal, int64_t shared_bytes, int64_t task_bytes,
                     int64_t work, int64_t stored_bytes, int64_t packed_bytes, uint64_t packed_tag,
                     int32_t traits) {
  return static_cast<int32_t>(frame->host->plan(
      *frame,
      {refusal, shared_bytes, task_bytes, work, stored_bytes, packed_bytes, packed_tag, traits}));
}

int32_t halyard_accepts(Frame* frame, int32_t capability, int32_t shared_bytes,
                        int64_t workspace_bytes, int32_t is_last) {
  return static_cast<int32_t>(
      static_cast<halyard::runtime::GpuHost*>(frame->host)
          ->accepts({capability, shared_bytes, workspace_bytes, is_last != 0}));
}

int32_t halyard_launch(Frame* frame, int32_t entry, int32_t blocks, int32_t threads,
                       int32_t shared_bytes, const char* sizes, uint64_t* arguments) {
  static_cast<halyard::runtime::GpuHost*>(frame->host)
      ->launch({entry, blocks, threads, shared_bytes, sizes, arguments});
  return 0;
}

int32_t halyard_iterations(const Frame* frame) { return frame->iterations; }

void* halyard_scratch(const Frame* frame, int64_t offset) { return frame->scratch + offset; }

void* halyard_packed(const Frame* frame, int64_t offset, int64_t packed_offset) {
  return frame->packed != nullptr ? frame->packed + packed_offset : frame->scratch + offset;
}

#ifdef __x86_64__

// One lane of the instruction. Halide looks for it by this name.
[[gnu::target("avx512f,avx512vl,avx512bf16")]] uint16_t vcvtne2ps2bf16(float value) {
  return _mm_extract_epi16(reinterpret_cast<__m128i>(_mm_cvtneps_pbh(_mm_set_ss(value))), 0);
}

// Copies to memory without reading the destination into the cache first. Halide cannot emit these
// stores, so kernels gather a few cache lines on the stack and pass them here.
int32_t halyard_stream_16(char* to, const char* from, int64_t bytes) {
  if (((reinterpret_cast<uintptr_t>(to) | bytes) & 15) != 0) {
    std::memcpy(to, from, bytes);
    return 0;
  }
  for (int64_t i = 0; i < bytes; i += 16) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + i),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i)));
  }
  return 0;
}

[[gnu::target("avx")]] int32_t halyard_stream_32(char* to, const char* from, int64_t bytes) {
  if (((reinterpret_cast<uintptr_t>(to) | bytes) & 31) != 0) {
    return halyard_stream_16(to, from, bytes);
  }
  for (int64_t i = 0; i < bytes; i += 32) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + i),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + i)));
  }
  return 0;
}

[[gnu::target("avx512f")]] int32_t halyard_stream_64(char* to, const char* from, int64_t bytes) {
  if (((reinterpret_cast<uintptr_t>(to) | bytes) & 63) != 0) {
    return halyard_stream_32(to, from, bytes);
  }
  for (int64_t i = 0; i < bytes; i += 64) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to + i), _mm512_loadu_si512(from + i));
  }
  return 0;
}

#endif
}
