add_executable(qk_norm_generator qk_norm.cpp main.cpp)
target_link_libraries(qk_norm_generator PRIVATE Halyard::ops Halyard::generator)
