// The directives, as changes to a Nest. Each throws if it does not apply; docs/schedules.md says
// what they mean. Faults that depend on the schedule as a whole are left to check_nest().
#pragma once

#include "dsl/internal/nest.h"

namespace halyard::internal {

using Places = std::vector<Place>;

// Within one stage (loop_directives.cpp).
Places split(Nest& nest, const Place& loop, int factor);
Places split_into(Nest& nest, const Place& loop, int parts);
Place fuse(Nest& nest, const Places& loops);
void reorder(Nest& nest, const Places& loops);
Places tile(Nest& nest, const Place& a, const Place& b, int a_size, int b_size);
// A count of 0 means the whole loop. These return the loop around the new one.
Place unroll(Nest& nest, const Place& loop, int count);
Place vectorize(Nest& nest, const Place& loop, int lanes);
void parallel(Nest& nest, const Place& loop);

// Between stages (stage_directives.cpp). Those that make a stage return its name.
void compute_at(Nest& nest, const std::string& name, const Place& loop);
void compute_with(Nest& nest, const std::string& name, const Place& loop);
void compute_inline(Nest& nest, const std::string& name);
void fall_back(Nest& nest);
void resize(Nest& nest, const std::string& name, int size);
std::string buffer(Nest& nest, const std::string& name);
std::string buffer_at(Nest& nest, const std::string& name, const Place& loop);
std::string reuse_at(Nest& nest, const std::string& name, const Place& loop);
void prefetch(Nest& nest, const std::string& name, const Place& loop, int distance);
void stream(Nest& nest, const std::string& name);
void specialize(Nest& nest, const std::string& symbol, int value);

// Of how a stage is stored (layout_directives.cpp).
void block(Nest& nest, const std::string& name);
void keep_narrow(Nest& nest, const std::string& name);
void prepack(Nest& nest, const std::string& name);

// For matrix units (tensorize.cpp).
void tensorize(Nest& nest, const Place& loop);

// Of reductions (rfactor.cpp).
std::string rfactor(Nest& nest, const Place& loop);
// Gives each iteration of a reduction loop an accumulator, in a new stage inside this one.
std::string accumulate_in_lanes(Nest& nest, const Place& loop);

// For GPUs (gpu/directives.cpp).
void gpu_blocks(Nest& nest, const Place& loop);
// A count of 0 means the whole loop. Returns the loop around the new one.
Place gpu_threads(Nest& nest, const Place& loop, int count, Level::Kind kind);
Places gpu_tile(Nest& nest, const Places& loops, const std::vector<int>& sizes);
Places gpu_spread(Nest& nest, const Place& loop, int threads, int each);
Places gpu_pack(Nest& nest, const Place& loop, int threads);
void store_in(Nest& nest, const std::string& name, const std::string& memory);

// For the files above.
Places split_by(Nest& nest, const Place& loop, const Expr& factor, const Expr& outer_bound = {});
// The loop around, and the loop of a constant extent: `count`, or with 0 the loop's own.
Places constant_part(Nest& nest, const Place& loop, int count, const char* what, int most);
// Of a loop that a split or a fusion has made. The name is changed if it is taken.
Place rename(Nest& nest, const Place& loop, const std::string& name);
// A stage that directives may move.
Stage& intermediate(Nest& nest, const std::string& name);
void require_serial(const Nest& nest, const Place& loop);
void require_unshared(const Nest& nest, const Place& loop);
// Adds a producer, under a name that is free, just before a stage. References to stages are lost.
Stage& insert_stage(Nest& nest, Stage stage, const std::string& before);
// Replaces each read of one name in a stage.
void replace_reads(Stage& stage, const std::string& name,
                   const std::function<Expr(Halide::Type, const Read&)>& f);
// Moves the stages that are computed at one loop to another.
void move_attachments(Nest& nest, const Place& from, const Place& to);

}  // namespace halyard::internal
