#!/bin/sh
# Reads and moves a sandbox's deadline, which its first process keeps. See core/hosts/keeper.sh.
#
# deadline.sh FOLDER MORE HOLD OURS [LEFT MOST], with times in hundredths of a second. OURS is how the folders
# of this supervisor's runs begin. LEFT and MOST set the times to the deadline and to the last one, after a
# restart. It answers with those two times, and whether another supervisor has a run here.
folder=$1 more=$2 hold=$3 ours=$4
exec 9>&2 2>/dev/null
command -v sleep >/dev/null || { echo sleepless && exit; }

# A value is overwritten in place, and written twice so that a reader can tell a torn one. Only the first
# line counts, so a shorter one does no harm.
keep() { echo "$2|$2" 1<>"$folder/$1"; }

recall() { # NAME; sets $value
  read -r twice <"$folder/$1" && [ "${twice%|*}" = "${twice#*|}" ] && value=${twice%|*}
}

tries=0
until recall deadline && deadline=$value && recall last; do
  [ $((tries += 1)) -le 100 ] || exit
  sleep 0.02 || sleep 1
done
last=$value
sleep 0 || exit # a sandbox with no process to spare is of no use
if read -r now _ </proc/uptime; then
  now=$((${now%.*} * 100 + 1${now#*.} - 100))
else
  now=$(($(date +%s) * 100))
fi
if [ $# = 6 ]; then
  deadline=$((now + $5)) last=$((now + $6))
  keep deadline $deadline
  keep last $last
  recall pid && kill -USR2 "$value"
fi
if [ "$more" != 0 ]; then
  deadline=$(((deadline > now ? deadline : now) + more))
  deadline=$((deadline < last ? deadline : last))
  keep deadline $deadline
fi
[ "$hold" = 0 ] || keep held $((now + hold))
others=0
for run in "$folder"/.runwatch-*; do
  case ${run##*/} in "$ours"*) ;; *) [ -d "$run" ] && others=1 ;; esac
done
echo $((deadline - now)) $((last - now)) $others
