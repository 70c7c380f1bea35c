# The checks that a program pays only for what it uses. tests/install/check reads this file, and sets its variables.
# shellcheck shell=bash disable=SC2046,SC2154

bytes_at_most() {
    local most=$1 bytes
    shift
    bytes=$(stat -L -c %s "$@" | awk '{ sum += $1 } END { print sum }')
    echo "$bytes bytes: $*"
    [ "$bytes" -le "$most" ]
}

# jobs_need JOB=TEXT...: in ./jobs, these are unsupported with that text at the end of their message, and the rest work.
jobs_need() {
    local pair
    ./jobs >results 2>notices
    cat results
    grep -qx 'dlpack: .*' results
    for pair; do
        grep -x "${pair%%=*}: unsupported: .*${pair#*=}" results >>expected
    done
    grep ': ok$' results >>expected
    diff <(sort expected) <(sort results)
    rm expected
}

mlp_maps_15_mb_at_most() {
    cc mlp.c $(pkg-config --cflags --libs skiff) -o mlp
    ./mlp >output
    bytes_at_most 15000000 $(awk '$1 == "mapped" && $2 ~ /\.so/ { print $2 }' output | sort -u)
}

# An empty file that comes first on the loader's path hides a library. OpenBLAS has a path of its own.
missing_libraries_are_named_or_done_without() {
    cc jobs.c $(pkg-config --cflags --libs skiff) -lm -o jobs
    jobs_need
    mkdir hidden
    for path in $("$source/tools/loaded-libraries" "$prefix/lib/libskiff.so" /usr/lib/"$(cc -print-multiarch)"); do
        : >"hidden/${path##*/}"
    done
    LD_LIBRARY_PATH=$PWD/hidden jobs_need {gzip=zlib1g,png=libpng16-16,jpeg=libjpeg.*,webp=libwebpdemux2,gif=libgif7} \
        {tiff=libtiff6,zip=libzip4,csv=libcsv3,onnx=libprotobuf-c1,tensorboard=libprotobuf-c1,tokenizer=libutf8proc-dev}
    ! grep -qw avx2 /proc/cpuinfo || grep "^skiff: oneDNN: using skiff's own kernels.*libdnnl" notices
}

# install_minimal FOLDER VARIABLE=VALUE...: builds in that folder, and installs in ./prefix.
install_minimal() {
    in_source BUILD="$build/check-install/$1" MINIMAL=1 "${@:2}" install PREFIX="$PWD/prefix"
    export PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig
}

link_static() { "$1" -O2 "$2" -static -Wl,--gc-sections,--fatal-warnings $(pkg-config --cflags --libs --static skiff) -o "$3"; }

left_out=(gzip=WITH=zlib jpeg=WITH=jpeg webp=WITH=webp gif=WITH=gif tiff=WITH=tiff csv=WITH=csv onnx=WITH=protobuf
    tensorboard=WITH=protobuf tokenizer=WITH=tokenizer dlpack=WITH=dlpack)
left_out_without_any=("${left_out[@]}" checkpoint=WITH=jansson zip=WITH=jansson png=WITH=png)

minimal_mlp_links_into_2_mb() {
    install_minimal minimal
    link_static cc mlp.c mlp
    strip mlp
    bytes_at_most 2000000 mlp
    ./mlp
}

minimal_static_ppo_balances_the_pole() {
    install_minimal minimal
    cp "$source"/examples/{ppo_cartpole.c,arguments.h} .
    link_static cc ppo_cartpole.c ppo
    ./ppo | tail -n 1 | awk '{ print; balances = $3 >= 475 } END { exit !balances }'
}

minimal_build_says_what_it_leaves_out() {
    install_minimal minimal
    diff <(nm -D --defined-only -j "$prefix/lib/libskiff.so") <(nm -D --defined-only -j prefix/lib/libskiff.so)
    objdump -p prefix/lib/libskiff.so | awk '$1 == "NEEDED" && $2 !~ /^(lib[cm]\.|libpthread|ld-)/ { print; bad = 1 } END { exit bad }'
    link_static cc jobs.c jobs
    jobs_need "${left_out_without_any[@]}"
}

minimal_build_takes_what_is_asked_for() {
    install_minimal minimal WITH='jansson png'
    link_static cc jobs.c jobs
    jobs_need "${left_out[@]}" zip=WITH=zip
}

# musl-gcc sees no header or library but the C library's. The tools that the ordinary build needs are made to fail.
minimal_build_needs_only_musl_and_make() {
    mkdir traps
    for tool in pkg-config pkgconf protoc-c python python3; do
        printf '#!/bin/sh\necho %s >>"%s"\nexit 1\n' $tool "$PWD/used" >traps/$tool
    done
    chmod +x traps/*
    local quick=(CC=musl-gcc ISAS=baseline CFLAGS=-O0 SIMD_CFLAGS=)
    PATH=$PWD/traps:$PATH in_source BUILD="$build/check-install/musl" MINIMAL=1 "${quick[@]}"
    [ ! -e used ]
    install_minimal musl "${quick[@]}"
    link_static musl-gcc mlp.c mlp
    ./mlp
    link_static musl-gcc jobs.c jobs
    jobs_need "${left_out_without_any[@]}"
}

checks+=(mlp_maps_15_mb_at_most missing_libraries_are_named_or_done_without minimal_mlp_links_into_2_mb
    minimal_static_ppo_balances_the_pole minimal_build_says_what_it_leaves_out minimal_build_takes_what_is_asked_for
    minimal_build_needs_only_musl_and_make)
