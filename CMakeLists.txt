cmake_minimum_required(VERSION 3.20)
project(groundcap NONE)

find_package(ament_cmake REQUIRED)
include(ExternalProject)

option(GROUNDCAP_CUDA "Run the model on an NVIDIA GPU; see docs/gpu.md" OFF)
if(GROUNDCAP_CUDA)
  set(cargo_features "--features cuda")
endif()

# colcon does not discover nested packages, so groundcap_msgs is built from here, into the same prefix.
ExternalProject_Add(msgs SOURCE_DIR ${PROJECT_SOURCE_DIR}/msgs BUILD_ALWAYS ON
  CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=${CMAKE_INSTALL_PREFIX} -DCMAKE_BUILD_TYPE=Release -DBUILD_TESTING=OFF
  LOG_CONFIGURE ON LOG_BUILD ON LOG_INSTALL ON LOG_OUTPUT_ON_FAILURE ON)

# For the same reason, this package's setup script must add groundcap_msgs to the search paths.
ament_get_python_install_dir(python_directory)
file(WRITE ${PROJECT_BINARY_DIR}/messages.dsv
  "prepend-non-duplicate;LD_LIBRARY_PATH;lib\nprepend-non-duplicate;PYTHONPATH;${python_directory}\n")
ament_environment_hooks(${PROJECT_BINARY_DIR}/messages.dsv)

# r2r caches its bindings until an environment variable changes, so the filter includes a hash of the definitions.
file(GLOB definitions CONFIGURE_DEPENDS msgs/msg/*.msg msgs/srv/*.srv msgs/action/*.action)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${definitions})
foreach(definition ${definitions})
  file(READ ${definition} fields)
  string(REGEX REPLACE "([ \n]|#[^\n]*)+" " " fields "${fields}")
  string(MD5 definitions_hash "${definitions_hash}${fields}")
endforeach()
# The filter does not resolve dependencies, so it also lists geographic_msgs, which nav2_msgs uses.
set(interface_filter bond diagnostic_msgs geographic_msgs geometry_msgs groundcap_msgs lifecycle_msgs nav2_msgs nav_msgs
  rosgraph_msgs sensor_msgs std_msgs std_srvs tf2_msgs vision_msgs visualization_msgs whisper_msgs ${definitions_hash})

string(REPLACE ":" ";" ament_prefixes "${CMAKE_INSTALL_PREFIX}:$ENV{AMENT_PREFIX_PATH}")
list(REMOVE_DUPLICATES ament_prefixes)
list(JOIN ament_prefixes ":" ament_prefixes)

set(cargo_target target)
if(DEFINED ENV{CARGO_TARGET_DIR})
  set(cargo_target $ENV{CARGO_TARGET_DIR})
endif()
cmake_path(ABSOLUTE_PATH cargo_target)

configure_file(scripts/lib/cargo-env.sh.in cargo-env.sh @ONLY)
add_custom_target(programs ALL DEPENDS msgs VERBATIM COMMAND sh -c ". ./cargo-env.sh && build_programs")

install(PROGRAMS ${cargo_target}/release/groundcap ${cargo_target}/release/groundcap_node DESTINATION lib/groundcap)
install(PROGRAMS ${cargo_target}/release/groundcap ${cargo_target}/release/groundcap-train DESTINATION bin)
install(DIRECTORY launch train/recipes DESTINATION share/groundcap)
ament_package()
