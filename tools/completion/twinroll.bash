# shellcheck shell=bash
# Completion of twinroll for bash. With no offer from the program, bash completes file names.
_twinroll() {
    # bash breaks words at "=", so they are split again from the line.
    local line=${COMP_LINE:0:COMP_POINT} words
    # shellcheck disable=SC2162 # a backslash keeps a space in its word
    read -a words <<<"$line"
    if [[ $line == *[^\\][[:space:]] ]]; then words+=(""); fi
    mapfile -t COMPREPLY < <("${1/#\~/$HOME}" completion --words "${words[@]:1}" 2>/dev/null)
    if [[ ${COMPREPLY[0]-} == *= ]]; then
        compopt -o nospace
    elif [[ $COMP_WORDBREAKS == *=* ]]; then
        COMPREPLY=("${COMPREPLY[@]#*=}")
    fi
}
complete -o default -F _twinroll twinroll
