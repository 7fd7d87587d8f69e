# A FAKE compiler, for replays: STORE REAL_COMPILER ARGUMENTS...
# A compile that STORE/times lists takes that long, and gets its stored object and depfile. Where those are
# gone, it gets a depfile from the real preprocessor, and a stub of the object's size. All else is real.
store=$1 real=$2
shift 2
read -r edited < "$store/edited"
output= depfile= previous= compiles= source= name=
for word; do
  case $previous in -o) output=$word ;; -MF) depfile=$word ;; esac
  # distcc's server chooses another output, so the recorded one comes as a seed.
  case $word in -c) compiles=yes ;; *"$edited") source=$word ;; -frandom-seed=*) name=${word#*=} ;; esac
  previous=$word
done
[ -n "$compiles" ] && [ -f "$store/times/${name:=$output}" ] || exec "$real" "$@"
read -r seconds size < "$store/times/$name"
kept=$store/files/$name

sleep "$seconds" &
if [ -f "$kept.d" ]; then
  # The build folder may lie elsewhere than it did.
  read -r folder < "$store/folder"
  if [ -z "$depfile" ]; then :
  elif [ "$folder" = "$PWD" ]; then cat "$kept.d" > "$depfile"
  else sed "s|^ $folder/| $PWD/|" "$kept.d" > "$depfile"
  fi
else
  # The stub of a precompiled header is of no use, but its text is included too.
  first=yes
  for word; do
    [ -z "$first" ] || set --
    first=
    case $word in
      -include-pch) set -- "$@" -DSTUB ;;
      *.pch) [ "$word" = "$output" ] && set -- "$@" /dev/null || set -- "$@" -DSTUB ;;
      -emit-pch) set -- "$@" -DSTUB ;;
      "$output") set -- "$@" /dev/null ;;
      *) set -- "$@" "$word" ;;
    esac
  done
  "$real" "$@" -UTORCH_ASSERT_NO_OPERATORS -UTORCH_ASSERT_ONLY_METHOD_OPERATORS -M -MF "${depfile:-/dev/null}" || exit
  # Outside a sandbox it can keep the depfile, which spares later replays the preprocessor.
  [ -z "$depfile" ] || [ ! -w "$store" ] || install -D "$depfile" "$kept.d"
fi
if [ -f "$kept" ]; then
  cat "$kept" > "$output"
else
  printf '.weak main\nmain: ret\n.section .note.GNU-stack\n.section .stub,"e"\n.skip %s\n' "$size" | as -o "$output"
fi || exit
# An edit must reach the link and the wheel.
if [ -n "$source" ]; then
  edits=$(mktemp)
  ! grep '^// An edit' "$source" > "$edits" || objcopy --add-section ".edits=$edits" "$output" || exit
  rm "$edits"
fi
wait
