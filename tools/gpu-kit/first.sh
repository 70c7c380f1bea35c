# shellcheck shell=bash disable=SC2154,SC2034
# The stage `first`: whether skiff trains on this GPU, which path is at fault if it does not, and how fast it is.

demo_options=(--device cuda --data data) demo_accuracy=88

# trains_demo NAME DTYPE: the kit holds only the test half of the data, so the demo trains on that too.
trains_demo() {
    attempt "$1" 120 build/bin/fashion_mnist "${demo_options[@]}" --dtype "$2" --out "$work/$1.safetensors" ||
        return
    result=$(tail -n 1 "$(log_of "$1")")
    why="the accuracy is under $demo_accuracy%"
    [[ $result =~ accuracy:\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= demo_accuracy))
}

losses_in() {
    sed -n 's/.*"last_loss": \([^,]*\),.*/\1/p' "$(log_of "$1")" | paste -sd ' '
}

# Five steps: replay warms up on two, records the third, and replays the rest.
record_cpu_losses() {
    local workload
    for workload in "${workloads[@]}"; do
        check attempt "$workload-cpu" 150 "$bench" "$workload" --losses 5
        echo $? >"$work/cpu-status" && mv "$work/cpu-status" "$work/$workload.status"
    done
}

# matches_cpu NAME WORKLOAD [--replay]: a formula's loss is one element of its result, which bf16 would move too far.
matches_cpu() {
    local dtype=bf16
    ! is_formula "$2" || dtype=f32
    attempt "$1" 120 "$bench" "${@:2}" --device cuda --dtype $dtype --losses 5 || return
    until [ -e "$work/$2.status" ]; do sleep 0.2; done
    [ "$(<"$work/$2.status")" = 0 ] || return "$OUT_OF_TIME"
    result="losses $(losses_in "$1"); on the CPU $(losses_in "$2-cpu")"
    why=$result
    awk -v actual="$(losses_in "$1")" -v expected="$(losses_in "$2-cpu")" -f losses.awk || return 1
    why='the step was never replayed'
    [[ $# = 2 || ${SKIFF_REPLAY:-1} = 0 ]] || grep -q '"replays": [1-9]' "$(log_of "$1")"
}

# check_training FUNCTION NAME ARGUMENT...: notes the call if it fails, for the search to repeat.
check_training() {
    check "$@"
    case $? in
    0) say "ok $2: $result" ;;
    1) echo "$*" >>"$work/suspects" ;;
    esac
}

turn_off() {
    local path
    for path; do
        case $path in
        replay) export SKIFF_REPLAY=0 ;;
        fusion) export SKIFF_FUSION=0 ;;
        *) export SKIFF_CUDA_DISABLE=${SKIFF_CUDA_DISABLE:+$SKIFF_CUDA_DISABLE,}$path ;;
        esac
    done
}

# passes_without 'PATH...' FUNCTION NAME ARGUMENT...
passes_without() (
    # shellcheck disable=SC2086
    turn_off $1
    "$2" "$3-without-${1// /+}" "${@:4}"
)

# find_culprit FUNCTION NAME ARGUMENT...: bisects for the fewest paths that must be off, and adds to `culprits`. A wide
# path hides the faults of those inside it, and is slow to do without, so the narrow ones go off first.
find_culprit() {
    local order=(replay) i failing=0 passing middle
    if [ ${#culprits[@]} -gt 0 ] && passes_without "${culprits[*]}" "$@"; then
        say "CULPRIT of $2: ${culprits[*]}"
        return
    fi
    for ((i = ${#paths[@]} - 1; i >= 0; i--)); do
        order+=("${paths[i]}")
    done
    order+=(fusion)
    for ((passing = ${#order[@]} + 1; passing - failing > 1; )); do
        middle=$(((failing + passing) / 2))
        passes_without "${order[*]:0:middle}" "$@"
        case $? in
        0) passing=$middle ;;
        "$OUT_OF_TIME") say "the search for $2 ran out of time; it fails without: ${order[*]:0:failing}" && return ;;
        *) failing=$middle ;;
        esac
    done
    if [ $passing -gt ${#order[@]} ]; then
        say "CULPRIT of $2: no path, since it fails with all of them off"
    elif [ $passing = 1 ] && "$1" "$2-alone" "${@:3}"; then
        say "CULPRIT of $2: no path, since it passes now that it has the GPU to itself"
    elif [ $passing = 1 ] || passes_without "${order[passing - 1]}" "$@"; then
        say "CULPRIT of $2: ${order[passing - 1]}"
        culprits+=("${order[passing - 1]}")
    else
        say "CULPRIT of $2: ${order[passing - 1]}, together with some of: ${order[*]:0:passing-1}"
        culprits+=("${order[@]:0:passing}")
    fi
}

# Plans that are timed on a shared GPU are not the best, so they go to a cache of their own.
check_all_training() {
    local workload suspect
    local -x SKIFF_CACHE_DIR=$work/plans OMP_WAIT_POLICY=passive
    rm -f "$work"/*.status
    : >"$work/suspects"
    record_cpu_losses &
    {
        printf 'trains_demo demo-%s %s\n' f32{,} bf16{,}
        for workload in "${workloads[@]}"; do
            echo "matches_cpu $workload $workload"
            echo "matches_cpu $workload-replay $workload --replay"
        done
    } | in_lanes "$(lanes_of 24000)" check_training
    wait
    [ ! -s "$work/suspects" ] || deadline=$((deadline + 180))
    while read -ra suspect; do
        find_culprit "${suspect[@]}"
    done <"$work/suspects"
}

time_alone() {
    local workload replay
    for workload in "${workloads[@]}"; do
        for replay in '' --replay; do
            check attempt "time-$workload${replay:1}" 120 "$bench" "$workload" --device cuda --dtype bf16 --seconds "$window" \
                ${replay:+"$replay"} && say "$(tail -n 1 "$(log_of "time-$workload${replay:1}")")"
        done
    done
}

stage_first() (
    culprits=() workloads=("${first_workloads[@]}")
    check_all_training
    [ ${#culprits[@]} = 0 ] || say "timing with these off: ${culprits[*]}"
    turn_off "${culprits[@]}"
    if has_torch "$peer_device"; then
        compare "$peer_device" bf16 skiff,replay,channels_last
    else
        time_alone
    fi
)
