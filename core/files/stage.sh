#!/bin/sh
# Makes a hidden folder for an upload, and answers `ready KIND PATH HAS-TAR FOLDER`. Another process fills
# it. A line on stdin then puts the copy in place; the end of stdin, as after any break, discards it.
# shellcheck disable=SC2154  # common.sh and place.sh come first
kind=$1 name=$2 hidden=$3

for tool in cat mkdir mv rm chmod; do has "$tool" || fail tool "$tool"; done

case $kind:$path in folder:*) into= ;; */ | */.) into=1 ;; *) into= ;; esac
if [ -d "$path" ] || [ "$into" ]; then
  if [ "$name" ]; then path=${path%/}/$name; elif [ "$kind" = file ]; then fail is_folder "$path"; fi
  kind=${kind:-folder}
fi
kind=${kind:-file}
while case $path in ?*/ | ?*/.) ;; *) false ;; esac do path=${path%?}; done
# As a command would, this writes through a link.
if [ -L "$path" ] && [ ! -d "$path" ]; then
  read_link -f "$path" || fail dangling "$path"
  path=$link
fi
if [ -d "$path" ]; then
  [ "$kind" = folder ] || fail is_folder "$path"
elif [ -e "$path" ]; then
  [ "$kind" = file ] || fail not_folder "$path"
  require_replaceable "$path"
fi

# In the nearest folder that exists, the last step is a rename, and a failure leaves no new parent.
base=$path
until [ -d "$base/" ]; do
  [ "$base" = "$path" ] || ! present "$base" || fail not_folder "$base"
  base=${base%/*}
done

stage=
discard() {
  # The other process may still be adding to it.
  [ -z "$stage" ] || for _ in 1 2 3 4 5; do
    rm -rf "$stage" 2>/dev/null && break
    sleep 1
  done
}
trap discard EXIT
trap 'exit 1' HUP INT TERM
trap '' PIPE

if mkdir -m 700 "${base%/}/$hidden"; then
  stage=${base%/}/$hidden
elif [ -d "$path" ] || { [ -e "$path" ] && (true >>"$path"); }; then
  # What is in a closed folder may itself be open.
  for folder in /tmp /var/tmp /dev/shm; do
    mkdir -m 700 "$folder/$hidden" 2>/dev/null && stage=$folder/$hidden && break
  done
fi
[ "$stage" ] || fail write "$path"
say ready "$kind" "$path" "$(! has tar || echo 1)" "$stage"

read -r size mode stamp || exit
item=$stage/item
if [ "$kind" = file ]; then
  arrived=$(stat_as %s %z "$item" 2>/dev/null) || arrived=$size
  [ "$arrived" = "$size" ] || fail write "$path"
  [ "$mode" != - ] || mode=$(stat_as %a %Lp "$path" 2>/dev/null)
  [ -z "$mode" ] || chmod "$mode" "$item"
  [ "$stamp" = - ] || TZ=UTC0 touch -t "$stamp" "$item"
fi 2>/dev/null
if [ "$kind" = folder ] && [ -d "$path" ]; then
  check "$item" "${path%/}" && merge "$item" "${path%/}" || exit
else
  mkdir -p "${path%/*}/" || fail write "$path"
  put "$item" "$path" || exit
fi
discard
say placed
