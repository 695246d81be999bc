#!/bin/sh
# The target's end of the bridge: prints each message of connect.sh as `SESSION.N TEXT`, and takes the answers
# in that form, with no text for a message that needs none.
# A message is sent again by the next relay until it is answered.
#
# relay.sh NAME CONNECT-SCRIPT FOLDER... Its first line is the bridge's folder. `close` removes that.
name=$1 connect=$2
shift 2
PATH=$PATH:/usr/bin:/bin
umask 077
# Under Kubernetes, closing stderr would end stdin.
exec 9>&2 2>/dev/null
bridge=
for folder; do
  [ -z "$bridge" ] && [ -d "$folder/$name" ] && [ ! -h "$folder/$name" ] && bridge=$folder/$name
done
for folder; do
  [ -z "$bridge" ] && mkdir "$folder/$name" && bridge=$folder/$name
done
[ "$bridge" ] && cd "$bridge" || exit
[ -s connect ] || printf '%s\n' "$connect" >connect || exit

# The sender of a relay whose link went silent is left with a FIFO that nobody writes to.
rm -f wake.new
mkfifo wake.new && exec 3<>wake.new && mv -f wake.new wake || exit

wake_sessions() { # WORD
  for session in s.*; do [ -p "$session" ] && echo "$1" 1<>"$session"; done
}

send() {
  sent=' '
  while [ "$word" != end ]; do
    still=' '
    for file in q.*; do
      case $sent in
        *" $file "*) ;;
        *) { read -r text && printf '%s %s\n' "${file#q.}" "$text"; } <"$file" || continue ;;
      esac
      still="$still$file "
    done
    sent=$still
    read -r word <&3
  done
}

printf '%s\n' "$bridge"
IFS= read -r config && { [ -s mcp.json ] || printf '%s\n' "$config" >mcp.json; } || exit
echo ready
word=
send &
wake_sessions ''
while read -r id text; do
  if [ "$id" = close ]; then
    rm -f wake
    wake_sessions end
    cd / && rm -rf "$bridge"
    break
  fi
  [ -e "q.$id" ] || continue
  [ -z "$text" ] || { printf '%s\n' "$text" >"answer.$$" && mv "answer.$$" "a.$id"; }
  rm -f "q.$id"
  [ -p "s.${id%.*}" ] && echo 1<>"s.${id%.*}"
done
echo end >&3
wait
