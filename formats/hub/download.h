/* Fetching one file of a model from a hub, through faults and interruptions. */
#ifndef SKF_FORMATS_HUB_DOWNLOAD_H
#define SKF_FORMATS_HUB_DOWNLOAD_H

#include "formats/hub/http.h"

typedef struct {
    const char *model; /* "owner/model" */
    const char *revision;
    const char *name;   /* of the file, without a folder */
    const char *folder; /* receives the file; nobody else writes there meanwhile */
    const char *who;
    bool is_optional;               /* a file that the hub lacks is no error */
    bool is_absent;                 /* the answer in that case */
    char commit[SKF__COMMIT_BYTES]; /* stands in for the revision. If it is "", it gets the hub's, if there is one */
} skf__download_job;

/* The file appears whole or not at all. What a failed call has fetched stays, hidden, for the next one. */
bool skf__download(skf__download_job *job);

/* Waits between two attempts. Tests put their own function here. */
extern unsigned (*skf__download_sleep)(unsigned seconds);

#endif
