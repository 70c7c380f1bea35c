/* Seeded misuse of the public API. Each exported function is a test of many rounds. A round makes arguments that fit,
 * spoils some of them, makes the call, and then uses whatever came out.
 *
 * MISUSE_SEED (0) and MISUSE_ROUNDS (100) choose the rounds, and MISUSE_ROUND runs one alone. */
#ifndef SKF_TESTS_MISUSE_MISUSE_H
#define SKF_TESTS_MISUSE_MISUSE_H

#include "tests/test.h"

/* `MISUSE(add) { ... }` is one round for skf_add, which it must call through TRY. A round of MISUSE_COSTLY counts as
 * `cost` rounds. */
#define MISUSE_COSTLY(name, cost)                               \
    static void round_of_##name(void);                          \
    __attribute__((constructor)) static void cover_##name(void) \
    {                                                           \
        cover("skf_" #name, __FILE__, round_of_##name, cost);   \
    }                                                           \
    TEST(misusing_##name)                                       \
    {                                                           \
        run_rounds("skf_" #name, round_of_##name, cost);        \
    }                                                           \
    static void round_of_##name(void)
#define MISUSE(name) MISUSE_COSTLY(name, 1)
/* A round that is the one call. */
#define MISUSE_CALL(name, ...)  \
    MISUSE(name)                \
    {                           \
        TRY(name, __VA_ARGS__); \
    }
#define MISUSE_VOID(name, ...)       \
    MISUSE(name)                     \
    {                                \
        TRY_VOID(name, __VA_ARGS__); \
    }
/* The same for a function without arguments. */
#define MISUSE_BARE(name)                          \
    MISUSE(name)                                   \
    {                                              \
        (void)__extension__({ JUDGE(name, ()); }); \
    }
#define MISUSE_BARE_VOID(name) \
    MISUSE(name)               \
    {                          \
        JUDGE_VOID(name, ());  \
    }
void cover(const char *function, const char *file, void (*round)(void), int cost);
/* `function` seeds the rounds. If it is an exported one's name, they have to call it. */
void run_rounds(const char *function, void (*round)(void), int cost);

/* `TRY(add, a, b)` evaluates the arguments in order, calls skf_add in the round's modes, judges the outcome, clears any
 * error and gives the result, which the round then owns. TRY_VOID ignores the result. */
#define TRY(name, ...) __extension__({ BIND(__VA_ARGS__) JUDGE(name, (BOUND(__VA_ARGS__))); })
#define TRY_VOID(name, ...) __extension__({ BIND(__VA_ARGS__) JUDGE_VOID(name, (BOUND(__VA_ARGS__))); })
#define JUDGE(name, arguments)                        \
    const attempt made = begin_attempt("skf_" #name); \
    __auto_type result = skf_##name arguments;        \
    end_attempt(&made, KIND_OF(result), &result);     \
    result
#define JUDGE_VOID(name, arguments)                   \
    const attempt made = begin_attempt("skf_" #name); \
    skf_##name arguments;                             \
    end_attempt(&made, OTHER, NULL)

#define EIGHTH(a, b, c, d, e, f, g, chosen, ...) chosen
#define BY_COUNT(stem, ...) EIGHTH(__VA_ARGS__, stem##7, stem##6, stem##5, stem##4, stem##3, stem##2, stem##1, )
#define BIND(...) BY_COUNT(BIND_, __VA_ARGS__)(__VA_ARGS__)
#define BIND_1(a) __auto_type argument_1 = a;
#define BIND_2(a, ...)          \
    __auto_type argument_2 = a; \
    BIND_1(__VA_ARGS__)
#define BIND_3(a, ...)          \
    __auto_type argument_3 = a; \
    BIND_2(__VA_ARGS__)
#define BIND_4(a, ...)          \
    __auto_type argument_4 = a; \
    BIND_3(__VA_ARGS__)
#define BIND_5(a, ...)          \
    __auto_type argument_5 = a; \
    BIND_4(__VA_ARGS__)
#define BIND_6(a, ...)          \
    __auto_type argument_6 = a; \
    BIND_5(__VA_ARGS__)
#define BIND_7(a, ...)          \
    __auto_type argument_7 = a; \
    BIND_6(__VA_ARGS__)
#define BOUND(...) BY_COUNT(BOUND_, __VA_ARGS__)
#define BOUND_1 argument_1
#define BOUND_2 argument_2, BOUND_1
#define BOUND_3 argument_3, BOUND_2
#define BOUND_4 argument_4, BOUND_3
#define BOUND_5 argument_5, BOUND_4
#define BOUND_6 argument_6, BOUND_5
#define BOUND_7 argument_7, BOUND_6

typedef enum { OTHER, STATUS, TENSOR, MODULE, OPTIMIZER, SCALER, EMA, DATASET, LOADER, PROGRESS, METRICS, REPLAY } kind;
#define KIND_OF(result)                \
    _Generic(result, skf_status        \
             : STATUS, skf_tensor      \
             : TENSOR, skf_module *    \
             : MODULE, skf_optimizer * \
             : OPTIMIZER, skf_scaler * \
             : SCALER, skf_ema *       \
             : EMA, skf_dataset *      \
             : DATASET, skf_loader *   \
             : LOADER, skf_progress *  \
             : PROGRESS, skf_metrics * \
             : METRICS, skf_replay *   \
             : REPLAY, default         \
             : OTHER)

typedef struct {
    const char *function;
    bool pending; /* an earlier error was left for the call to find */
    uint32_t flags;
    const void *frame;
} attempt;
attempt begin_attempt(const char *function);
void end_attempt(const attempt *made, kind what, const void *result);
/* Around a plain call whose callback has a TRY. */
void enter_callback(void);
void leave_callback(void);

/* The round under way. */
extern struct round_state {
    uint64_t random;
    double wildness; /* the chance that one argument or option is spoiled */
    bool plain;      /* nothing is odd, so the call has to succeed */
    bool unruly;     /* a callback has misbehaved, or a graph has lost its module */
    bool reuses;     /* the objects that earlier calls of the round have made or changed */
    skf_dims shape;  /* of tensor() */
    skf_dtype dtype;
} now;

int below(int64_t limit);
bool one_in(int count);
/* The same, but never in a plain round: for what is valid and rare. */
bool rarely(int count);
bool wild(void);
#define PICK(type, ...) ((type[]){__VA_ARGS__})[below(sizeof((type[]){__VA_ARGS__}) / sizeof(type))]

/* Each of these gives what it is given or what its name says, unless it is spoiled. */
int64_t number(int64_t valid);
int32_t small(int32_t valid);
double real(double valid);
bool flag(void);
/* Any of an enum's `count` values. */
int choice(int count);
/* The length of an array, which is never overstated. */
size_t up_to(size_t count);
/* The same for a call that states a limit. */
size_t limited(size_t count);
skf_dims dims(skf_dims valid);
int axis(void);
skf_dims axes(void);
skf_dims permutation(void);
skf_dtype dtype(skf_dtype valid);
const char *device(void);
const char *text(const char *valid);
#define OR_NULL(pointer) (wild() ? NULL : (pointer))
/* An option that is left at its default half the time. */
#define MAYBE(value) (one_in(2) ? 0 : (value))
/* An option that is only ever set by mistake. */
#define STRAY small(0)
#define OPTIONS(type, ...) ((const type *)spoil_options(SKF__PLAIN_OPTIONS(type, __VA_ARGS__)))
const void *spoil_options(void *options);

/* Makes the round's shape one of this rank, and returns it. */
skf_dims reshape_round(int32_t rank);
/* The length of one of the round's axes, or 1 if it has no such axis. */
int64_t length(int position);
/* A tensor in one of the many forms that one can have. The round runs backward from it if it gains a history. */
skf_tensor like(skf_dims shape, skf_dtype type);
skf_tensor shaped(skf_dims shape);
skf_tensor tensor(void);
skf_tensor optional(skf_dims shape);
skf_tensor untracked(skf_dims shape);
skf_tensor leaf(void);
/* A tensor of the round's shape that requires grad and has a history. */
skf_tensor intermediate(void);
skf_tensor indices(skf_dims shape, int64_t limit);
/* A handle that is no tensor: none, poison, stale or invented. */
skf_tensor no_tensor(void);
/* The same array of tensor() for the rest of the round, or NULL. It has MOST_PARTS entries. */
enum { MOST_PARTS = 4 };
skf_tensor *parts(void);
/* Has the round read t and run backward from it. */
void follow(skf_tensor t);
void forget_tensors(void);
void use_tensors(void);

/* Files of the test's own. Those to read are made on first use. */
typedef enum { NPY, PNG, JPEG, IDX_IMAGES, IDX_LABELS, CIFAR, FOLDER, WEIGHTS, ONNX, FILE_KINDS } file_kind;
const char *input_path(file_kind which);
const char *output_path(void);

/* Objects, which the round uses and frees in a random order. Making a module makes tensor() an input for it. */
typedef enum { LINEAR, CONVOLUTIONAL, RECURRENT, ATTENTION, CONTAINER, IMPORTED, QUANTIZED, MODULE_KINDS } module_kind;
/* The network that the WEIGHTS and ONNX files hold, for [N, 2, 4, 4]. The caller frees it. */
skf_module *new_network(void);
skf_module *module_of(module_kind which);
skf_module *module(void);
skf_optimizer *optimizer_of(skf_module *m);
skf_optimizer *optimizer(void);
skf_scaler *scaler(void);
skf_ema *ema_of(skf_module *m);
/* Images that fit the network, with labels. */
skf_dataset *dataset(void);
skf_loader *loader(void);
void own(kind what, void *object);
/* For a call that frees an object or takes it over. Returns it. */
void *disown(void *object);
void use_and_free_objects(void);

#endif
