/* A hub on the loopback interface, with a cache of the test's own, so that no test can reach the real ones. */
#ifndef SKF_TESTS_MOCK_HUB_H
#define SKF_TESTS_MOCK_HUB_H

#include "tests/test.h"

#define FIRST_COMMIT "1111111111111111111111111111111111111111"
#define SECOND_COMMIT "2222222222222222222222222222222222222222"

/* What happens to one request for a file's bytes, in place of the usual answer. */
typedef struct {
    const char *answer;   /* all of it, such as "503 Busy\r\nRetry-After: 7" */
    size_t cut_after;     /* bytes of the body */
    bool ignores_range;   /* and sends the whole file */
    bool misplaces_range; /* and starts a byte early */
    bool moves_on;        /* `main` becomes the second commit first */
} hub_fault;

/* It serves the model "me/net" from the test's folders "published/COMMIT". Change it only between calls. */
typedef struct {
    const char *main; /* FIRST_COMMIT */
    hub_fault faults[12];
    const char *answer_to_all; /* as in a fault */
    bool hides_commit, hides_version;
    bool redirects;        /* to "/store/..." under another host name, as for a large file */
    int requests, fetches; /* all, and those for bytes */
    size_t bytes_sent;
    char authorization[128]; /* of the latest request to the hub itself */
    bool store_saw_token;
    char waits[128]; /* the seconds that were not slept, such as "1 2 4 " */
} mock_hub;

/* It lasts until the test's process ends. */
mock_hub *start_hub(void);
/* Writes "published/COMMIT/NAME". */
void publish_bytes(const char *commit, const char *name, const void *data, size_t bytes);
/* What has gone to stderr since the hub started, in a buffer that the next call reuses. */
const char *hub_notices(void);

#endif
