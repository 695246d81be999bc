#!/bin/sh
# Fills the hidden folder of an upload from stdin, whose first line is `FORM FOLDER`. Answers `received`.
# shellcheck disable=SC2317  # each form is called by its name

file() { cat >item; }
# GNU tar alone reads this variable. Its own records of 10 KiB take six times the system calls.
archive() { TAR_OPTIONS=--blocking-factor=128 tar -xopf -; }

# For an image with no tar: a line for each entry, and then a file's contents. Names come escaped.
walk() {
  while read -r kind mode stamp size name link; do
    name=$(printf '%b.' "$name") link=$(printf '%b.' "$link")
    name=${name%.} link=${link%.}
    case $kind in
      folder) mkdir -p "$name" && chmod "$mode" "$name" ;;
      link) ln -s -- "$link" "$name" ;;
      hard_link) ln "$link" "$name" ;;
      file) take "$size" >"$name" && chmod "$mode" "$name" && TZ=UTC0 touch -t "$stamp" "$name" ;;
    esac || return
  done
}

# Unlike `head`, dd never reads more than it is asked to.
take() {
  [ "$1" -lt 65536 ] || dd bs=65536 count=$(($1 / 65536)) iflag=fullblock status=none || return
  [ $(($1 % 65536)) = 0 ] || dd bs=$(($1 % 65536)) count=1 iflag=fullblock status=none
}

read -r form folder || exit
{ cd "$(printf %b "$folder")" && "$form"; } || fail write ''
say received
