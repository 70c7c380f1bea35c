# shellcheck shell=bash disable=SC2154
# Running commands against a clock, reporting on them, and keeping their logs.

readonly OUT_OF_TIME=3

open_logs() {
    work=$(mktemp -d) || exit
    logs=$work/$1 stage=machine deadline=$((SECONDS + 600))
    mkdir -p "$logs/$stage" "$work/running"
    # A run that is killed outright still leaves what it had logged.
    while sleep 5 && kill -0 $$; do
        [ -e "$work/stopped" ] || { tar -C "$work" -czf "$work/so-far.tgz" "$1"; cp "$work/so-far.tgz" "$archive"; }
    done >/dev/null 2>&1 &
    archiver=$!
    trap close_logs EXIT
    trap 'say "== stopped by a signal"; exit 1' HUP INT TERM
}

close_logs() {
    local job
    touch "$work/stopped"
    kill "$archiver"
    for job in "$work"/running/*; do
        kill "${job##*/}" 2>/dev/null
    done
    wait
    tar -C "$work" -czf "$work/all.tgz" "${logs##*/}" && rm -f "$archive" && cp "$work/all.tgz" "$archive" &&
        echo "the logs are in $archive"
    rm -rf "$work"
}

say() {
    printf '%s\n' "$*" | tee -a "$logs/summary.txt"
}

log_of() {
    echo "$logs/$stage/$1.log"
}

# fail NAME REASON
fail() {
    local log excerpt=''
    log=$(log_of "$1")
    if [ -e "$log" ]; then
        excerpt=$({ grep -a -m 4 -E 'FAILED|^(skiff|bench): |^=+ (Invalid|Program hit)|ERROR' "$log" && tail -n 2 "$log" ||
            tail -n 6 "$log"; } | awk '!seen[$0]++ { printf "\n    %.240s", $0 }')
    fi
    echo "$stage $1" >>"$work/failed"
    say "FAILED $stage/$1: $2$excerpt"
}

# attempt NAME SECONDS COMMAND...: runs the command into its log. Returns 0, or 1 and sets `why`, or OUT_OF_TIME if it
# was the stage's time that ran out. Taking longer than its own seconds is a failure.
attempt() {
    local log own=$2 limit=$((deadline - SECONDS)) start=$SECONDS job status
    log=$(log_of "$1")
    shift 2
    [[ $limit -gt 0 && ! -e $work/stopped ]] || return $OUT_OF_TIME
    timeout -k 3 $((own < limit ? own : limit)) "$@" >"$log" 2>&1 </dev/null &
    job=$!
    : >"$work/running/$job"
    wait $job 2>/dev/null
    status=$?
    rm "$work/running/$job"
    if [ "$(stat -c %s "$log")" -gt 400000 ]; then
        { head -c 200000 "$log" && printf '\n[cut]\n' && tail -c 200000 "$log"; } >"$log.cut" && mv "$log.cut" "$log"
    fi
    [ $status != 0 ] || return 0
    [[ $SECONDS -lt $deadline && ! -e $work/stopped ]] || return $OUT_OF_TIME
    why="exit status $status"
    [ $((SECONDS - start)) -lt "$own" ] || why="it took over $own s"
    return 1
}

# check FUNCTION NAME ARGUMENT...: calls attempt, or a function that ends as it does, and reports how that went.
check() {
    "$@"
    local status=$?
    case $status in
    0) echo "$stage $2" >>"$work/passed" ;;
    "$OUT_OF_TIME") echo "$stage $2" >>"$work/unfinished" ;;
    *) fail "$2" "$why" ;;
    esac
    return $status
}

# in_lanes COUNT FUNCTION: calls the function on the words of each line of input, with that many calls at a time.
in_lanes() (
    busy=0
    while read -ra words; do
        ((++busy <= $1)) || wait -n
        "$2" "${words[@]}" &
    done
    wait
)

# names_in LIST: the stage's checks that have passed, have failed or are unfinished.
names_in() {
    sed -n "s|^$stage ||p" "$work/$1" 2>/dev/null
}

# in_stage NAME SECONDS FUNCTION
in_stage() {
    local stage=$1 start=$SECONDS deadline=$((SECONDS + $2)) late
    [ ! -e "$work/stopped" ] || return
    mkdir -p "$logs/$stage"
    say "== $stage"
    "$3"
    mapfile -t late < <(names_in unfinished | tee "$logs/$stage/unfinished.txt")
    [ ${#late[@]} = 0 ] || say "time ran out for: ${late[*]:0:8}${late[8]:+ and more}"
    say "== $stage: $(names_in passed | wc -l) passed, $(names_in failed | wc -l) failed, ${#late[@]} unfinished," \
        "in $((SECONDS - start)) s"
}
