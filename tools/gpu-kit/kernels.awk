# Adds up ncu's CSV by kernel, which has a line for each launch and metric, in nanoseconds and bytes.
BEGIN { FS = "\",\"" }

/^"ID"/ {
    for (i = 1; i <= NF; i++) {
        gsub(/"/, "", $i)
        column[$i] = i
    }
    next
}

/^"[0-9]/ {
    kernel = $column["Kernel Name"]
    value = $column["Metric Value"]
    gsub(/[",]/, "", value)
    if ($column["Metric Name"] ~ /^dram/) {
        bytes[kernel] += value
    } else {
        time[kernel] += value
        launches[kernel]++
        total += value
    }
}

END {
    if (total == 0)
        exit 1
    printf "%9s %6s %9s %9s %7s  kernel (%.3f ms in all)\n", "ms", "share", "launches", "MB", "GB/s", total / 1e6
    fflush()
    for (kernel in time)
        printf "%9.3f %5.1f%% %9d %9.1f %7.0f  %s\n", time[kernel] / 1e6, 100 * time[kernel] / total, launches[kernel],
            bytes[kernel] / 1e6, time[kernel] ? bytes[kernel] / time[kernel] : 0, kernel | "sort -rn"
    close("sort -rn")
}
