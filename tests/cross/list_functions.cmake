# Writes FUNCTION(name) to OUTPUT, for each function that HEADER declares.
file(READ "${HEADER}" text)
string(REGEX MATCHALL "\n[a-z_ *]+ t_[a-z0-9_]+\\(" declarations "${text}")
list(TRANSFORM declarations REPLACE ".* (t_[a-z0-9_]+)\\(" "FUNCTION(\\1)\n")
list(FILTER declarations EXCLUDE REGEX "_defaults")
file(WRITE "${OUTPUT}" ${declarations})
