# shellcheck shell=bash disable=SC2154,SC2034
# The stage `rehearse`: the other stages on a small workload and a few tests, with the emulator for a GPU and stand-ins
# for NVIDIA's tools. Then it plants faults, and checks what the stages say about them.

# planted NAME FUNCTION SECONDS PATTERN...: runs the function as a stage with records of its own, and looks for each
# pattern in what it prints.
planted() {
    local log pattern
    log=$(log_of "$1")
    mkdir -p "$work/$1"
    ln -s ../running ../stopped "$work/$1"
    (
        work=$work/$1 logs=$logs/$stage/$1
        mkdir "$logs"
        in_stage planted "$3" "$2"
    ) >"$log" 2>&1
    for pattern in "${@:4}"; do
        why="its output lacks \"$pattern\""
        grep -qE -- "$pattern" "$log" || return 1
    done
    say "ok $1"
}

wrong_products_and_no_torch() {
    local -x EMULATED_QUIRKS=wrong_products
    demo_options+=(--data nowhere)
    torch_devices='' stage_first
}

a_sanitizer_report() {
    STAND_IN_ERRORS=1 chosen_tests=hard_values stage_tests
}

fails_only_at_first() {
    why='it was the first'
    [ "$1" != crowded ]
}

a_failure_that_does_not_repeat() {
    culprits=()
    check fails_only_at_first crowded || find_culprit fails_only_at_first crowded
}

a_hang_and_a_late_job() {
    check attempt hang 1 sleep 60
    deadline=$((SECONDS + 1))
    check attempt late 60 sleep 60
}

stage_rehearse() (
    check find_libraries libraries
    export PATH=$PWD/stand-ins:$PATH SKIFF_CUDA_LIBRARY=$PWD/build/tests/libskiff-cuda-emulated.so SKIFF_CACHE_DIR=''
    export TORCH_COMPILE_DISABLE=1 # it would take minutes
    describe_gpu
    workloads=(mlp) first_workloads=(mlp) profiled=(mlp) peer_device=cpu window=0.01 compile_modes=compile_graphs
    demo_options=(--device cpu --data data --steps 30) demo_accuracy=60
    # Beside two for a GPU, these need data files, OpenBLAS and libcurl.
    chosen_tests='hard_values|^formats dlpack_test|^train (version|pretrained)_test|^device matmul'
    for rehearsed in first tests profile compile cpu; do
        in_stage "rehearse-$rehearsed" 180 "stage_$rehearsed"
    done
    check planted kernels-table stage_profile 60 '^ +0\.004 +80\.0% +2 +3\.0 +750  norm<float, 4>$'
    check planted wrong-products wrong_products_and_no_torch 120 '^FAILED planted/mlp: losses' '^CULPRIT of mlp: cublas$' \
        '^CULPRIT of mlp-replay: cublas$' '^CULPRIT of demo-f32: no path' '"mode": "replay"'
    check planted crowded-gpu a_failure_that_does_not_repeat 60 '^CULPRIT of crowded: no path, since it passes'
    check planted sanitizer-report a_sanitizer_report 60 '^FAILED planted/sanitizer\.hard_values' ' 1 passed, 1 failed'
    check planted clocks a_hang_and_a_late_job 60 '^FAILED planted/hang: it took over 1 s' '^time ran out for: late$'
)
