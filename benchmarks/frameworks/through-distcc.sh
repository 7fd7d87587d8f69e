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
exec distcc "$@" "-frandom-seed=$output"
