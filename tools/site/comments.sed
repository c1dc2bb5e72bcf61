# Turns a header's plain comments into Doxygen's.

# Leave out the members that are marked as internal, and the constructors that take internal types.
/^  \/\/ .*(is|are) internal/,/^$/d
/\/\/ internal$/d
/^  (explicit )?[A-Z]\w*\(.*internal::/ {
  :more
  /[;}]$/! { N; b more }
  d
}

/^ *\/\/ NOLINT/d
s@ +// (namespace|NOLINT).*@@

# A comment on the first line describes the file, and one after code describes that code.
1s@^(//|/\*)@\1 \\file\n\1@
1s@\n/\*@\n *@
s@^( *)//@\1///@Mg
s@^( *)/\*@\1/**@
s@([^ ] +)// @\1///< @
s@([^ ] +)/\* @\1/**< @
