// The whole C++ API. Whatever is in a directory or namespace called `internal`, or in
// halyard::runtime, may change in any release; but not what a public name is an alias of.
#pragma once

#include "dsl/callable.h"
#include "dsl/dtype.h"
#include "dsl/encoding.h"
#include "dsl/error.h"
#include "dsl/graph/partition.h"
#include "dsl/math.h"
#include "dsl/op.h"
#include "dsl/paths.h"
#include "dsl/reducer.h"
#include "dsl/registry.h"
#include "dsl/roofline.h"
#include "dsl/schedule.h"
