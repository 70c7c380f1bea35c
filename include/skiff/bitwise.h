/** @file
 * Ops on the bits of integers and bools. Operands broadcast and promote, and floating-point ones are SKF_EDTYPE. */
#ifndef SKIFF_BITWISE_H
#define SKIFF_BITWISE_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** a & b. */
skf_tensor skf_bitwise_and(skf_tensor a, skf_tensor b);
/** a | b. */
skf_tensor skf_bitwise_or(skf_tensor a, skf_tensor b);
/** a ^ b. */
skf_tensor skf_bitwise_xor(skf_tensor a, skf_tensor b);
/** ~x, and for bools !x. */
skf_tensor skf_bitwise_not(skf_tensor x);
/** a << b, for integers. A shift that is negative, or not less than the dtype's width, gives 0. */
skf_tensor skf_bitwise_left_shift(skf_tensor a, skf_tensor b);
/** a >> b, for integers, which keeps the sign. A shift that is negative or too far gives 0, or -1 if a is negative. */
skf_tensor skf_bitwise_right_shift(skf_tensor a, skf_tensor b);

SKF__END_DECLS

#endif
