# shellcheck shell=bash disable=SC2154,SC2034
# The stages `tests`, `profile`, `compile` and `cpu`, and the comparison with PyTorch.

peer_device=cuda window=0.3 chosen_tests=. compile_modes=compile,compile_graphs

# comparison DEVICE DTYPE MODES: sets `command`.
comparison() {
    command=("$python" bench/compare.py --bench "$bench" --device "$1" --dtype "$2" --modes "$3" --window "$window"
        --no-memory --append --json "$logs/$stage/compare.json" --cache build/torch-cache)
}

# compare DEVICE DTYPE MODES: one workload at a time, so that a failure or the clock costs only that one.
compare() {
    local workload command tables=''
    comparison "$@"
    for workload in "${workloads[@]}"; do
        check attempt "compare-$workload" 600 "${command[@]}" "$workload" || continue
        say "$(grep -a "^$workload: " "$(log_of "compare-$workload")")"
        tables=$(grep -aE '^(\||$)' "$(log_of "compare-$workload")" | cat -s)
    done
    [ -z "$tables" ] || say "$tables"
}

# passes_test NAME COMMAND...: a test that finds no GPU skips itself, which here is a failure.
passes_test() {
    attempt "$1" 270 "${@:2}" || return
    why='it found no GPU'
    ! grep -qE '^skipped .*(no CUDA device|backend was not built)' "$(log_of "$1")" || return 1
    why='compute-sanitizer found errors'
    ! grep -q 'ERROR SUMMARY: [1-9]' "$(log_of "$1")"
}

# gpu_test PROGRAM SUITE TEST INDEX [SANITIZER]
gpu_test() {
    local -x CK_RUN_SUITE=$2 CK_RUN_CASE=$3
    # Every op in every layout would compile thousands of programs.
    [ "$1" != ops ] || local -x SKIFF_CUDA_DISABLE=programs${SKIFF_CUDA_DISABLE:+,$SKIFF_CUDA_DISABLE}
    if [ $# = 4 ]; then
        check passes_test "$1.$3.$4" "build/tests/$1" --index "$4"
    else
        check passes_test "sanitizer.$3.$4" env CK_FORK=no SKIFF_EXACT_ALLOCATIONS=1 "$sanitizer" --tool memcheck \
            --padding 256 --report-api-errors no --print-limit 10 --error-exitcode 1 "build/tests/$1" --index "$4"
    fi
}

# gpu_tests PATTERN [WORD]: a line for each turn of each test for a GPU that matches, with the word at its end.
gpu_tests() {
    grep -E "$chosen_tests" tests.txt | grep -E "$1" |
        awk -v word="${2:-}" '$5 == "gpu" { for (i = 0; i < $4; i++) print $1, $2, $3, i, word }'
}

stage_tests() {
    local -x OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive SKIFF_CACHE_DIR=$work/plans
    local sanitizer lanes
    [ -n "${SKIFF_CUDA_LIBRARY:-}" ] || local -x TESTS_NEED_GPU=1
    lanes=$(OMP_NUM_THREADS='' lanes_of 2500)
    sanitizer=$(find_tool compute-sanitizer) || say 'skipped compute-sanitizer: it is not installed'
    if [ -n "$sanitizer" ] && ! attempt sanitizer 90 "$sanitizer" --report-api-errors no --error-exitcode 1 \
        "$bench" --device cuda --list; then
        fail sanitizer 'compute-sanitizer does not work on this machine'
        sanitizer=''
    fi
    {
        gpu_tests '^ops ' # the longest
        gpu_tests . | grep -v '^ops '
        [ -z "$sanitizer" ] || gpu_tests '^cuda ' sanitizer | awk '{ print $2 != "kernels_test", $0 }' | sort -sn | cut -c 3-
    } | in_lanes "$lanes" gpu_test
}

# counts_kernels NAME WORKLOAD: ncu leaves the clocks and the caches as the step has them.
counts_kernels() {
    local csv=$logs/$stage/$1.csv status
    attempt "$1" 200 "$ncu" --profile-from-start off --clock-control none --cache-control none --csv --print-units base \
        --metrics gpu__time_duration.sum,dram__bytes_read.sum,dram__bytes_write.sum --log-file "$csv" \
        "$bench" "$2" --device cuda --dtype bf16 --profile
    status=$?
    grep -as '^==' "$csv" | tail -n 20 >>"$(log_of "$1")"
    if awk -f kernels.awk "$csv" >"$logs/$stage/$1.txt" 2>/dev/null; then
        say "$2, by kernel:"$'\n'"$(head -n 21 "$logs/$stage/$1.txt" | cut -c 1-150)"
    elif [ $status = 0 ]; then
        why='ncu measured no kernel' status=1
    fi
    return $status
}

# Skiff's own profiler needs no counters, so it gives the time of each op wherever ncu cannot run.
stage_profile() {
    local workload ncu
    for workload in "${profiled[@]}"; do
        check attempt "ops-$workload" 120 "$bench" "$workload" --device cuda --dtype bf16 --profile &&
            say "$workload, by op:"$'\n'"$(grep -a -m 1 'GPU ms' "$(log_of "ops-$workload")")"$'\n'"$(
                awk '$6 == "op" || $6 == "program"' "$(log_of "ops-$workload")" | sort -rn -k 4 | head -n 8)"
    done
    ncu=$(find_tool ncu) || { say 'skipped the profile by kernel: ncu is not installed' && return; }
    for workload in "${profiled[@]}"; do
        check counts_kernels "kernels-$workload" "$workload"
    done
}

fill_cache() {
    attempt "warm-$1" 600 "${command[@]}" --warm-only "$1"
}

# Compiling takes minutes of one core, so the workloads fill the cache side by side for up to half of the time. The
# cache stays in the kit's folder for a later run.
stage_compile() {
    local command modes=skiff,replay,$compile_modes
    has_torch "$peer_device" || return
    comparison "$peer_device" bf16 "$modes"
    printf '%s\n' "${workloads[@]}" | deadline=$(((SECONDS + deadline) / 2)) in_lanes "$(lanes_of 20000)" fill_cache
    compare "$peer_device" bf16 "$modes"
}

cpu_suite() {
    check attempt "$1.$2" 150 env CK_RUN_SUITE="$2" OMP_WAIT_POLICY=passive "build/tests/$1"
}

stage_cpu() (
    export CUDA_VISIBLE_DEVICES=''
    unset SKIFF_CUDA_LIBRARY
    say "$(grep -m 1 'model name' /proc/cpuinfo | cut -d : -f 2 | cut -c 2-), $(nproc) cores," \
        "$(grep -qw avx512vl /proc/cpuinfo && echo with || echo without) AVX-512"
    grep -E "$chosen_tests" tests.txt | awk '!seen[$1, $2]++ { print $1, $2 }' | in_lanes "$(nproc)" cpu_suite
    ! has_torch cpu || compare cpu f32 skiff,channels_last
)
