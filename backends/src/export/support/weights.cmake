
# The wrapper has the assembler read @NAME@.weights.
target_include_directories(@NAME@ PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
set_source_files_properties(@NAME@.cpp PROPERTIES OBJECT_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/@NAME@.weights")
