/* Runs the rounds, and judges each call. */
#include "core/blame.h"
#include "core/handle.h"
#include "core/thread.h"
#include "tests/misuse/misuse.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

/* With these, a huge size fails at once, and a call that hangs ends its test. */
enum { LARGEST_BLOCK = 12 << 20, LARGEST_FILE = 16 << 20, SECONDS_A_ROUND = 60 };
#define EARLIER_ERROR "earlier: an error that was not cleared"

struct round_state now;
static const char *subject; /* the function under test */
static long seed, round_number;
static int calls, depth;
static bool may_starve;
static int64_t allocations_left = -1; /* before one fails, if it is not negative; atomic */
static struct {
    bool no_grad, no_fusion, no_autotune, check_finite, autocast;
    skf_amp_level level;
} modes;

static void *capped_malloc(size_t bytes)
{
    const bool fails = __atomic_load_n(&allocations_left, __ATOMIC_RELAXED) >= 0 &&
                       __atomic_fetch_sub(&allocations_left, 1, __ATOMIC_RELAXED) == 0;
    return fails || bytes > LARGEST_BLOCK ? NULL : malloc(bytes);
}

static void set_modes(bool on)
{
    skf_set_grad(!(on && modes.no_grad));
    skf_set_fusion(!(on && modes.no_fusion));
    skf_set_layout_autotune(!(on && modes.no_autotune));
    skf_set_check_finite(on && modes.check_finite);
    skf_autocast(.level = on && modes.autocast ? modes.level : SKF_AMP_O0);
}

attempt begin_attempt(const char *function)
{
    attempt made = {.function = function};
    skf_error_clear();
    if (depth++ == 0) {
        set_modes(true);
        made.pending = now.wildness > 0 && one_in(16);
        if (made.pending)
            skf__raise(SKF_EIO, "earlier", "an error that was not cleared");
        if (may_starve && now.wildness > 0 && one_in(4)) {
            skf_empty_cache();
            skf_set_allocator(capped_malloc, free); /* which empties the pools */
            __atomic_store_n(&allocations_left, below(1 << below(7)), __ATOMIC_RELAXED);
        }
    }
    made.flags = skf__self()->modes.flags;
    made.frame = skf__self()->frame;
    return made;
}

/* Whether the message starts with the function's name, as a user writes it, or in a callback has it further on. */
static bool names(const char *message, const char *function)
{
    const char *name = function + strspn(function + 3, "_") + 3, *last = strrchr(name, '_');
    const bool is_behind_a_macro = last && (!strcmp(last, "_with") || !strcmp(last, "_of") || !strcmp(last, "_typed") ||
                                            !strcmp(last, "_integer"));
    const size_t stem = is_behind_a_macro ? (size_t)(last - name) : strlen(name);
    for (const char *part = message; part; part = depth > 0 && strstr(part, ": ") ? strstr(part, ": ") + 2 : NULL) {
        if (strncmp(part, name, stem) != 0)
            continue;
        const char *rest = part + stem + (part[stem] == '_');
        if (!strncmp(rest, ": ", 2) || !strncmp(rest, " of ", 4) || !strncmp(rest, "of: ", 4))
            return true;
    }
    return false;
}

static bool shows_failure(kind what, const void *result)
{
    if (what == STATUS)
        return *(const skf_status *)result != SKF_OK;
    return what == TENSOR ? skf__is_poison(*(const skf_tensor *)result) : *(void *const *)result == NULL;
}

static bool changes_modes(const char *function)
{
    return strstr(function, "_set_") || strstr(function, "autocast") || strstr(function, "scope");
}

/* What is wrong with the outcome of a call, or NULL. */
static const char *verdict(const attempt *made, kind what, const void *result)
{
    const bool failed = skf_error() != SKF_OK;
    if (!changes_modes(made->function) &&
        (skf__self()->modes.flags != made->flags || skf__self()->frame != made->frame))
        return "changed the modes or the scope";
    if (depth == 0 && skf__innermost_blame)
        return "left its name on later errors";
    if (made->pending)
        return strcmp(skf_error_message(), EARLIER_ERROR) == 0 || strstr(made->function, "error_clear")
                   ? NULL
                   : "replaced the pending error";
    /* Poison passes through these two, and skf_context_fail() speaks for its op. */
    const bool passes_on = !failed && (!strcmp(made->function, "skf_keep") || !strcmp(made->function, "skf_escape"));
    if (failed && strcmp(made->function, "skf_context_fail") != 0 && !names(skf_error_message(), made->function))
        return "failed without naming itself";
    if (what != OTHER && shows_failure(what, result) != failed && !now.unruly && !passes_on)
        return failed ? "failed, but its result does not show it" : "gave a failed result and no error";
    if (what == STATUS && failed && *(const skf_status *)result != skf_error())
        return "gave a status that is not the pending one";
    return NULL;
}

void end_attempt(const attempt *made, kind what, const void *result)
{
    if (--depth == 0)
        __atomic_store_n(&allocations_left, -1, __ATOMIC_RELAXED);
    const char *fault = verdict(made, what, result);
    if (fault)
        ck_abort_msg("seed %ld, round %ld: %s %s: \"%.900s\"", seed, round_number, made->function, fault,
                     skf_error_message());
    const bool is_subject = strcmp(made->function, subject) == 0;
    if (is_subject && now.plain && skf_error() != SKF_OK && !strstr(subject, "context_fail"))
        ck_abort_msg("seed %ld, round %ld: arguments that should fit gave \"%.900s\"", seed, round_number,
                     skf_error_message());
    calls += is_subject;
    skf_error_clear();
    if (depth == 0 && !strstr(made->function, "scope"))
        set_modes(false);
    if (what == TENSOR && is_subject && depth == 0)
        follow(*(const skf_tensor *)result);
    else if (what > TENSOR)
        own(what, *(void *const *)result);
}

void enter_callback(void)
{
    depth++;
}

void leave_callback(void)
{
    depth--;
}

static void report_hang(int signal_number)
{
    (void)signal_number;
    /* NOLINTNEXTLINE(bugprone-signal-handler): the process ends here */
    ck_abort_msg("seed %ld, round %ld does not end", seed, round_number);
}

static long setting(const char *variable, long fallback)
{
    const char *value = getenv(variable);
    return value && *value ? strtol(value, NULL, 10) : fallback;
}

/* Keeps the process to its own folder, away from other ranks and hubs, and quiet. The sanitizers do not use stdio. */
static void confine(void)
{
    ck_assert_int_eq(chdir(temp_path("")), 0);
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("HF_HOME", temp_path("hub"), 1);
    setenv("SKIFF_DISTRIBUTED", "0", 1);
    stdout = stderr = fopen("/dev/null", "we");
    ck_assert_ptr_nonnull(stdout);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPROF, report_hang);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){LARGEST_FILE, LARGEST_FILE});
    skf_set_allocator(capped_malloc, free);
}

static void start_round(void)
{
    now = (struct round_state){.random = (uint64_t)seed * 1000003 + (uint64_t)round_number, .plain = round_number == 0};
    for (const char *letter = subject; *letter; letter++)
        now.random = now.random * 131 + (uint64_t)*letter;
    now.wildness = now.plain ? 0 : PICK(double, 0, 0.03, 0.1, 0.1, 0.3);
    now.dtype = rarely(4) ? PICK(skf_dtype, SKF_F64, SKF_F16, SKF_BF16) : SKF_F32;
    reshape_round(now.plain ? 3 : PICK(int32_t, 0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, SKF_MAX_RANK));
    modes.no_grad = rarely(8);
    modes.no_fusion = rarely(4);
    modes.no_autotune = rarely(4);
    modes.check_finite = rarely(16);
    modes.autocast = rarely(8);
    modes.level = PICK(skf_amp_level, SKF_AMP_O1, SKF_AMP_OD, SKF_AMP_O2);
    skf_seed(now.random);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = SECONDS_A_ROUND}, NULL);
}

static void run_round(void (*round)(void))
{
    const int64_t live = skf_counter(SKF_LIVE_TENSORS);
    const skf_scope outer = skf_scope_begin(); /* for what escapes */
    skf_scope_begin();
    start_round();
    may_starve = true;
    round();
    may_starve = false;
    now.wildness = 0;
    use_tensors();
    use_and_free_objects();
    forget_tensors();
    skf_scope_end(outer);
    skf_set_allocator(capped_malloc, free);
    skf_error_clear();
    if (skf_counter(SKF_LIVE_TENSORS) != live)
        ck_abort_msg("seed %ld, round %ld leaked tensors", seed, round_number);
}

void run_rounds(const char *function, void (*round)(void), int cost)
{
    subject = function;
    seed = setting("MISUSE_SEED", 0);
    const long only = setting("MISUSE_ROUND", -1), rounds = only < 0 ? setting("MISUSE_ROUNDS", 100) / cost : only;
    confine();
    for (round_number = only < 0 ? 0 : only; round_number <= rounds; round_number++)
        run_round(round);
    setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
    ck_assert_msg(calls > 0 || strncmp(function, "skf_", 4) != 0, "no round calls %s", function);
}
