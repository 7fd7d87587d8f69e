#!/bin/sh
# A launcher that gives a replayed compile to distcc: COMPILER ARGUMENTS...
# distcc runs the real preprocessor here, as it always does. It cannot send a precompiled header, so the text
# of that goes with each source. The compile still takes only its recorded time.
output= previous=
for word; do
  [ "$previous" != -o ] || output=$word
  previous=$word
done
case $output in *.o) [ -f "${1%/bin/*}/times/$output" ] || exec "$@" ;; *) exec "$@" ;; esac
first=yes
for word; do
  [ -z "$first" ] || set --
  first=
  case $word in
    -include-pch | *.pch) set -- "$@" -DNO_PCH ;;
    *) set -- "$@" "$word" ;;
  esac
done
# With these two, PyTorch's headers refuse the text of the precompiled one.
exec distcc "$@" -UTORCH_ASSERT_NO_OPERATORS -UTORCH_ASSERT_ONLY_METHOD_OPERATORS "-frandom-seed=$output"
