#!/bin/sh
# Follows reset_options.sh, and takes from the environment what would change a shell or a standard tool.
# shellcheck disable=SC3040,SC3044,SC3045 # only bash gets that far
unset IFS CDPATH GLOBIGNORE EXECIGNORE FUNCNEST TMOUT ENV BASH_ENV BASH_COMPAT POSIXLY_CORRECT _POSIX2_VERSION
unset TAR_OPTIONS TAR_READER_OPTIONS TAR_WRITER_OPTIONS GREP_OPTIONS QUOTING_STYLE TIME_STYLE
unset BLOCK_SIZE BLOCKSIZE DF_BLOCK_SIZE DU_BLOCK_SIZE LS_BLOCK_SIZE
if command -v shopt >/dev/null; then
  export -n SHELLOPTS BASHOPTS
  # Each line is `declare -fx NAME`. Outside POSIX mode, `unset` passes over the words that name nothing.
  set +o posix
  # shellcheck disable=SC2046
  unset -f -- $(declare -Fx)
  set -o posix
else
  # A tool may be a bash script.
  unset SHELLOPTS BASHOPTS
fi
export LC_ALL=C PATH="${PATH:+$PATH:}/usr/bin:/bin"
