# Build it as it is, or add_subdirectory() this folder and link the target kernelfarm.
cmake_minimum_required(VERSION 3.13)
project(kernelfarm C)
find_package(OpenCL REQUIRED)

add_library(kernelfarm kernelfarm.c launch.c prove.c select.c tables.c tensor_maps.c)
set_target_properties(kernelfarm PROPERTIES C_STANDARD 11 POSITION_INDEPENDENT_CODE ON)
target_include_directories(kernelfarm PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kernelfarm PUBLIC OpenCL::OpenCL PRIVATE m ${CMAKE_DL_LIBS})

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  add_executable(example example.c)
  set_target_properties(example PROPERTIES C_STANDARD 11)
  target_link_libraries(example kernelfarm)
endif()
