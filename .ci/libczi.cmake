# pylibCZIrw has no wheel for this Python. Build it from Debian's libraries, where it would clone
# its own, and without optimisation, to save time.
set(LIBCZI_BUILD_CURL_BASED_STREAM OFF CACHE BOOL "" FORCE)
set(LIBCZI_BUILD_PREFER_EXTERNALPACKAGE_ZSTD ON CACHE BOOL "" FORCE)
# Debian's static zstd cannot go into a module, so the shared one must be found first.
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-Wl,--no-as-needed -lzstd")
set(CMAKE_CXX_FLAGS_RELEASE -DNDEBUG CACHE STRING "" FORCE)
set(CMAKE_C_FLAGS_RELEASE -DNDEBUG CACHE STRING "" FORCE)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
