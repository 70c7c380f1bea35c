# Exits with 0 if the `actual` losses in bf16 follow the `expected` ones in f32. Rounding moves the first loss little.
# Its effect on the later ones grows with the distance that training has covered. The bounds are five times what bf16
# does to the workloads on the CPU.
function abs(x) { return x < 0 ? -x : x }

BEGIN {
    steps = split(expected, right, " ")
    if (steps == 0 || split(actual, found, " ") != steps)
        exit 1
    for (i = 1; i <= steps; i++) {
        covered += i > 1 ? abs(right[i] - right[i - 1]) : 0
        if (abs(found[i] - right[i]) > 0.005 * abs(right[1]) + 0.05 * covered)
            exit 1
    }
}
