cmake_minimum_required(VERSION 3.18)
project(@NAME@ LANGUAGES C CXX)
find_package(Threads REQUIRED)

add_library(@NAME@ SHARED @NAME@.cpp@FILES@)
target_include_directories(@NAME@ INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(@NAME@ PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
set_target_properties(@NAME@ PROPERTIES CXX_STANDARD 17 C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
# The kernels' results rely on these flags, so they come after those of an enclosing project.
target_compile_options(@NAME@ PRIVATE -O2 -fno-fast-math "$<$<COMPILE_LANGUAGE:C>:SHELL:@FLAGS@>")
if(APPLE)
    target_link_libraries(@NAME@ PRIVATE @FRAMEWORKS@)
elseif(CMAKE_SYSTEM_NAME STREQUAL Linux)
    # Its threads outlive `dlclose`.
    target_link_options(@NAME@ PRIVATE -Wl,-z,nodelete)
endif()
