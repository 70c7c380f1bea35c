/* Stands in for requests to a hub. */
#include "formats/hub/http.h"
#include "minimal/left_out.h"

bool skf__http_ask(const skf__http_request *request, skf__http_answer *answer, const char *who)
{
    return SKF__LEFT_OUT("curl", who, "downloading");
}
