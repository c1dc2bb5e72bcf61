// What the directives have in common. Each directive is a change to a Nest, which throws if it does
// not apply; docs/schedules.md says what they mean.
#pragma once

#include "dsl/internal/schedule/declaration.h"

namespace halyard::internal {

// These directives are also steps of others.
Places split(Nest& nest, const Place& loop, int factor);
Place fuse(Nest& nest, const Places& loops);
void reorder(Nest& nest, const Places& loops);
Places tile(Nest& nest, const Place& a, const Place& b, int a_size, int b_size);
// Returns the loop around the unrolled one. With no count, the whole loop is unrolled.
Place unroll(Nest& nest, const Place& loop, std::optional<int> count);

// Gives each iteration of a reduction loop an accumulator, in a new stage inside this one.
std::string accumulate_in_lanes(Nest& nest, const Place& loop);

constexpr int kMaxFactor = 1 << 16;
void check_factor(const char* what, int value, int most);
Places split_by(Nest& nest, const Place& loop, const Expr& factor, const Expr& outer_bound = {});
// The loop around, and the loop of a constant extent: `count`, or else the loop's own.
Places constant_part(Nest& nest, const Place& loop, std::optional<int> count, const char* what,
                     int most);
// Of a loop that a split or a fusion has made. The name is changed if it is taken.
Place rename(Nest& nest, const Place& loop, const std::string& name);
// A stage that directives may move.
Stage& intermediate(Nest& nest, const std::string& name);
// For the directives that change what the stages are, which come before those that arrange loops.
bool is_unscheduled(const Nest& nest, const Stage& stage);
void require_unscheduled(const Nest& nest, const Stage& stage);
// A name for a new stage, in the scope of this one.
std::string sibling_name(const Stage& stage, const std::string& name);
void require_serial(const Nest& nest, const Place& loop);
void require_unshared(const Nest& nest, const Place& loop);
// Adds a producer, under a name that is free, just before a stage. References to stages are lost.
Stage& insert_stage(Nest& nest, Stage stage, const std::string& before);
// Moves the stages that are computed at one loop to another.
void move_attachments(Nest& nest, const Place& from, const Place& to);

// "registers", "shared" or "fragments".
Memory parse_memory(std::string_view word);

}  // namespace halyard::internal
