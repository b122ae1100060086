# include() this file, and link the target @name@. Written by @producer@.
include_guard(GLOBAL)
enable_language(C)

add_library(@name@ STATIC "${CMAKE_CURRENT_LIST_DIR}/@stem@.c")
target_include_directories(@name@ INTERFACE "${CMAKE_CURRENT_LIST_DIR}")
target_compile_features(@name@ PRIVATE c_std_11)
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Generic")
  set_target_properties(@name@ PROPERTIES POSITION_INDEPENDENT_CODE ON)
endif()
if(WIN32)
  # It may be an archive.
  target_link_libraries(@name@ PRIVATE "${CMAKE_CURRENT_LIST_DIR}/@kernels_file@")
else()
  target_sources(@name@ PRIVATE "${CMAKE_CURRENT_LIST_DIR}/@kernels_file@")
  target_link_libraries(@name@ PRIVATE -lm)
endif()

# For @name@_create. It is empty if the weights are embedded.
set(@NAME@_WEIGHTS "@weights_path@")
