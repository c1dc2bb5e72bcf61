#include "backends/vendors.h"

#ifdef HALYARD_CUDNN_OBJECT
asm(".pushsection .rodata\nhalyard_cudnn_begin: .incbin \"" HALYARD_CUDNN_OBJECT
    "\"\nhalyard_cudnn_end:\n.popsection");
extern "C" [[gnu::visibility("hidden")]] const char halyard_cudnn_begin[], halyard_cudnn_end[];
#endif

namespace halyard::internal {

const std::vector<VendorLibrary>& vendor_libraries() {
  static const std::vector<VendorLibrary> all = {
#ifdef HALYARD_CUDNN_OBJECT
      {"cudnn",
       "cuDNN",
       runtime::Backend::cuda,
       {halyard_cudnn_begin, halyard_cudnn_end},
       {"-lcudnn", "-lcudart", "-lnvrtc", "-lstdc++"},
       {HALYARD_CUDNN_DIRECTORY, HALYARD_CUDART_DIRECTORY, HALYARD_LIBSTDCXX_DIRECTORY}}
#else
      {"cudnn", "cuDNN", runtime::Backend::cuda, {}, {}, {}}
#endif
  };
  return all;
}

}  // namespace halyard::internal
