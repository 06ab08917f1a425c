
set(TORCH_DIR "" CACHE PATH "PyTorch's folder, with include and lib; by default, that of python3")
if(NOT TORCH_DIR)
    execute_process(COMMAND python3 -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
                    OUTPUT_VARIABLE TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
if(NOT EXISTS "${TORCH_DIR}/include/torch/csrc/inductor/aoti_torch/c/shim.h")
    message(FATAL_ERROR "PyTorch 2.10 or later was not found; name its folder with -DTORCH_DIR=")
endif()
target_include_directories(@NAME@ PRIVATE "${TORCH_DIR}/include")
target_link_directories(@NAME@ PRIVATE "${TORCH_DIR}/lib")
target_link_libraries(@NAME@ PRIVATE torch_cpu@MORE@)
