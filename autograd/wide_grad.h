/* The f32 sum behind a 16-bit accumulated gradient, in which small terms would be rounded away.
 *
 * The gradient stays the tensor that everyone reads and writes. The sum only holds the digits that it has lost. */
#ifndef SKF_AUTOGRAD_WIDE_GRAD_H
#define SKF_AUTOGRAD_WIDE_GRAD_H

#include "autograd/node.h"

/* Whether the port has a sum, and nothing can have written its gradient since that was rounded from it. */
bool skf__wide_grad_is_current(const skf__port *port);
/* The sum of a port that has a 16-bit gradient, borrowed and ready to be written, or NULL after an error. An element
 * that has been changed in the gradient starts afresh from there. */
skf__tensor *skf__open_wide_grad(skf__port *port);
/* Writes the sum to the gradient. */
bool skf__round_wide_grad(skf__port *port);

#endif
