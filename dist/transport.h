/* The table of libskiff-dist.so: MPI for the host and NCCL for GPUs. A function that returns false has set `why`, and
 * raised no error. */
#ifndef SKF_DIST_TRANSPORT_H
#define SKF_DIST_TRANSPORT_H

#include "device/plugin.h"
#include "skiff/distributed.h"

/* Each channel orders its own collectives. Gradients have one to themselves, since ranks whose graphs differ send them
 * at different points among the other collectives. */
typedef enum { SKF__DIRECT, SKF__GRADIENTS, SKF__CHANNELS } skf__channel;

typedef enum { SKF__AGREE, SKF__ALL_REDUCE, SKF__BROADCAST, SKF__ALL_GATHER } skf__collective_kind;

/* Works in place on dense data. All-reduce takes f32, f64 and i64, sums bf16 too, and has no mean. All-gather fills in
 * the other ranks' equal shares of the data. SKF__AGREE has none. */
typedef struct {
    skf__collective_kind kind;
    skf__channel channel;
    skf_rank_reduction reduction;
    int32_t root;
    skf_dtype dtype;
    void *data;
    int64_t count;
} skf__collective;

typedef struct {
    int32_t rank, size, local_rank;
    int32_t neighbours; /* the ranks, this one included, that may run on one of its processors */
} skf__place;

/* What a rank says that it is about to do. Ranks must agree on it to the byte. */
typedef struct {
    char text[256];
} skf__label;

/* What the ranks exchange before each collective. */
typedef struct {
    skf__label label;
    uint64_t made_beside; /* the collectives that the rank had started on the other channel */
} skf__announcement;

/* A message to all other ranks, outside the order of collectives. */
typedef struct {
    enum { SKF__FAREWELL, SKF__FAILURE, SKF__LOADER_SEED } kind;
    int32_t rank;
    skf_status status;            /* of a failure, with the message */
    uint64_t made[SKF__CHANNELS]; /* in a farewell: the collectives that the rank made */
    uint64_t seed;
    int64_t length; /* of the loader's dataset */
    char message[400];
} skf__notice;

typedef struct {
    char bytes[128];
} skf__gpu_ticket;

typedef struct {
    const char *backend; /* the name of the one whose memory it can send */
    bool (*make_ticket)(skf__gpu_ticket *ticket, skf__reason *why);
    /* Collective, with rank 0's ticket. The channels share one communicator. */
    bool (*open)(int32_t gpu, const skf__place *place, const skf__gpu_ticket *ticket, skf__reason *why);
    /* Queues a collective after the work in `stream`. On SKF__GRADIENTS it runs beside later work, until `finish`.
     * All ranks must launch in one order, across channels, and a launch may block until the others have made it. */
    bool (*launch)(const skf__collective *collective, void *stream, skf__reason *why);
    bool (*finish)(skf__channel channel, void *stream, skf__reason *why);
    void (*close)(bool abandon);
} skf__gpu_transport;

typedef struct {
    bool (*join)(skf__place *place, skf__reason *why);
    /* False if MPI has been shut down by the program itself. */
    bool (*is_alive)(void);
    void (*leave)(void);
    /* Starts to fill in the other ranks' announcements, and then says whether they have come. Neither waits. */
    bool (*announce)(skf__channel channel, skf__announcement *all, skf__reason *why);
    bool (*poll_announcements)(skf__channel channel, bool *arrived, skf__reason *why);
    bool (*run)(const skf__collective *collective, skf__reason *why);
    /* Sends a notice to all other ranks. False if it is still on its way, and so must last. */
    bool (*notify)(const skf__notice *notice);
    /* False if none has come. */
    bool (*take_notice)(skf__notice *notice);
    const skf__gpu_transport *gpu; /* NULL in a build without NCCL */
} skf__transport;

#endif
