# shellcheck shell=bash disable=SC2154,SC2034
# Finding what the machine has: NVIDIA's libraries and tools, a GPU, and PyTorch.

bench=build/bin/bench
have_gpu=false torch_devices='' gpu_mib=0

describe_kit() {
    say "gpu-kit of commit $commit, with machine code for$(printf ' sm_%s' "${archs[@]}")"
    [[ " ${archs[*]} " = *' 90 '* ]] || say 'This kit has NO machine code for sm_90. Make it with the default CUDA_ARCHS.'
}

unpack() {
    if [ ! build/unpacked -nt build.tar.zst ]; then
        check attempt unpack 300 bash -o pipefail -c 'zstd/zstd -dc build.tar.zst | tar -x && touch build/unpacked' ||
            return 1
    fi
    check attempt workloads 60 "$bench" --list || return 1
}

is_formula() {
    [[ " ${formulas[*]} " = *" $1 "* ]]
}

# Those that matter most go first, in case time runs out. The stage `first` has time for only two of the formulas.
choose_workloads() {
    local workload
    for workload in "${workloads[@]}"; do
        grep -qxF -- "$workload" "$(log_of workloads)" || refuse "$workload is not a workload"
    done
    profiled=("${workloads[@]}") first_workloads=("${workloads[@]}")
    [ ${#workloads[@]} = 0 ] || return
    profiled=(resnet50 gpt2)
    local leading=("${profiled[@]}" rms_gate llama image_norm)
    mapfile -t workloads < <(printf '%s\n' "${leading[@]}" | cat - "$(log_of workloads)" | awk '!seen[$0]++')
    first_workloads=("${leading[@]}")
    for workload in "${workloads[@]:${#leading[@]}}"; do
        is_formula "$workload" || first_workloads+=("$workload")
    done
}

find_python() {
    for python in ${PYTHON:+"$PYTHON"} python3 python; do
        "$python" -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("torch"))' 2>/dev/null && return
    done
    python=''
}

# Prints the path of one of NVIDIA's tools.
find_tool() {
    local folders=("$PATH" ${CUDA_HOME:+"$CUDA_HOME/bin"} /usr/local/cuda*/bin /opt/nvidia/nsight-compute/*) IFS=:
    PATH=${folders[*]} type -P "$1"
}

# link_libraries FOLDER...: puts NVIDIA's libraries from there on the loader's path, and nothing else that is there.
link_libraries() {
    local folder file
    mkdir -p "$work/nvidia"
    for folder; do
        for file in "$folder"/lib{cudnn,cublas,nvrtc,nvJitLink}*.so.*; do
            [[ ! -e $file || -e $work/nvidia/${file##*/} ]] || ln -s "$file" "$work/nvidia"
        done
    done
    [[ ${LD_LIBRARY_PATH:-} = "$work/nvidia"* ]] || export LD_LIBRARY_PATH=$work/nvidia${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

backend_loads() {
    attempt "$1" 180 "$bench" --device cuda --list && have_gpu=true
    ! grep -q 'did not load' "$(log_of "$1")" || { why="NVIDIA's libraries were not found; set LD_LIBRARY_PATH" && false; }
}

# On the loader's path, or else in Python's wheels, or else where toolkits go.
find_libraries() {
    local root nvcc
    backend_loads "$1" && return
    while read -r root; do
        link_libraries "$root"/*/lib
    done < <("${python:-python3}" -c 'import nvidia; print(*nvidia.__path__, sep="\n")' 2>/dev/null)
    backend_loads "$1" && return
    nvcc=$(find_tool nvcc) && nvcc=$(realpath "$nvcc")
    for root in "${CUDNN_HOME:-}" "${CUDA_HOME:-}" "${CONDA_PREFIX:-}" "${nvcc%/bin/nvcc}" /usr/local/cuda* /opt/cuda*; do
        [ -z "$root" ] || link_libraries "$root"/{lib64,lib}
    done
    link_libraries "${built_with[@]}"
    backend_loads "$1"
}

# Machine code runs on later GPUs of the same generation. For any other, the driver has to compile the kernels.
has_machine_code_for() {
    local arch
    for arch in "${archs[@]//[a-z]/}"; do
        ((arch / 10 == $1 / 10 && arch <= $1)) && return
    done
    return 1
}

describe_gpu() {
    local model capability mib driver
    attempt nvidia-smi 60 nvidia-smi --query-gpu=name,compute_cap,memory.free,driver_version --format=csv,noheader,nounits &&
        IFS=, read -r model capability mib driver <"$(log_of nvidia-smi)" || return
    capability=${capability//[!0-9]/} mib=${mib//[!0-9]/}
    gpu_mib=${mib:-0}
    say "$model, sm_$capability, $gpu_mib MiB free, driver$driver"
    has_machine_code_for "${capability:-0}" || fail architecture "the kit has no machine code for sm_$capability"
}

# lanes_of MIB: how many processes of that size fit on the GPU and on the cores.
lanes_of() {
    local lanes=$((gpu_mib / $1)) cores
    cores=$(nproc)
    echo $((lanes < 1 ? 1 : lanes < cores ? lanes : cores))
}

# The first read of a gigabyte of libraries can take minutes, which must not count against a stage.
warm_libraries() {
    local file
    ldd build/lib/libskiff-cuda.so >"$(log_of libraries)" 2>&1
    while read -r file; do
        attempt "read-${file##*/}" 90 cksum "${file%%.so*}"*.so.* &
    done < <(awk '$1 ~ /^lib(cu|nv)/ && $3 ~ /^\// { print $3 }' "$(log_of libraries)")
    wait
}

start_torch() {
    [ -n "$python" ] && attempt pytorch 180 "$python" -c 'import torch
print("PyTorch", torch.__version__, "runs on cpu", "and cuda" * torch.cuda.is_available(), flush=True)
import torchvision'
}

is_for_gpu() {
    [[ $1 =~ first|tests|profile|compile ]]
}

prepare_machine() {
    { uname -a && getconf GNU_LIBC_VERSION && lscpu && head -n 3 /proc/meminfo; } >"$(log_of host)" 2>&1
    [[ ! ${stages[*]} =~ first|compile|cpu|rehearse ]] || start_torch &
    if is_for_gpu "${stages[*]}"; then
        describe_gpu
        check find_libraries gpu && { $have_gpu || fail gpu 'no GPU started'; }
        ! $have_gpu || (warm_libraries)
    fi
    wait
    torch_devices=$(grep -as '^PyTorch ' "$(log_of pytorch)") && say "$torch_devices"
}

# has_torch DEVICE
has_torch() {
    [[ $torch_devices = *" $1"* ]] || { say "skipped the comparison: found no PyTorch that runs on $1" && false; }
}
