# This file keeps llama.cpp from crashing on CPUs with AMX. CMake includes the file where
# llama.cpp's project begins.
#
# GCC 12's header says that loading the tiles' shapes reads 8 bytes, not 64. So the compiler never
# writes the other 56 bytes, and the CPU rejects the shapes. makeway uses llama.cpp's AMX code only
# if the library has the symbol `makeway_amx_is_repaired`, which this file adds.
function(makeway_mend_amx)
  if(NOT TARGET ggml-cpu OR NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    return()
  endif()
  set(header "${CMAKE_BINARY_DIR}/makeway-amx.h")
  file(CONFIGURE OUTPUT "${header}" CONTENT [[
#ifdef __AMX_TILE__
#include <immintrin.h>
#define _tile_loadconfig(shapes) __asm__ volatile("ldtilecfg (%0)" : : "r"(shapes) : "memory")
extern "C" __attribute__((visibility("default"))) void makeway_amx_is_repaired() {}
#endif
]])
  get_target_property(folder ggml-cpu SOURCE_DIR)
  set_source_files_properties("${folder}/ggml-cpu/amx/mmq.cpp" TARGET_DIRECTORY ggml-cpu
                              PROPERTIES COMPILE_OPTIONS "-include;${header}")
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL makeway_mend_amx)
