# shellcheck shell=sh disable=SC2034,SC2154
# An order for the runner that reads and moves a sandbox's deadline. See core/hosts/keeper.sh.
#
# It is given $journal, the keeper's folder; $more and $hold, in hundredths of a second; and $ours, how this
# supervisor's journals begin. It answers with the time to the deadline and to the last one, and whether
# another supervisor has a run here.
tries=0
until recall deadline || [ $((tries += 1)) -gt 100 ]; do nap 0.02; done
if recall deadline && deadline=$value && recall last && last=$value && command eval 'sleep 0'; then
  clock
  if [ "$more" != 0 ]; then
    deadline=$(((deadline > now ? deadline : now) + more))
    deadline=$((deadline < last ? deadline : last))
    keep deadline $deadline
  fi
  [ "$hold" = 0 ] || keep held $((now + hold))
  others=0
  for folder in "$journal"/.runwatch-*; do
    case ${folder##*/} in "$ours"*) ;; *) [ -d "$folder" ] && others=1 ;; esac
  done
  echo $((deadline - now)) $((last - now)) $others
else
  echo none
fi
