/* Formulas as people write them, from plain ops. bench/torch_formulas.py holds their PyTorch twins. */
#ifndef BENCH_FORMULAS_H
#define BENCH_FORMULAS_H

#include <skiff.h>

skf_tensor mish(skf_tensor a, skf_tensor b, skf_tensor c);
skf_tensor rms_gate(skf_tensor a, skf_tensor b, skf_tensor c);
skf_tensor rotary(skf_tensor a, skf_tensor b, skf_tensor c);
skf_tensor focal(skf_tensor a, skf_tensor b, skf_tensor c);
skf_tensor lstm_gates(skf_tensor a, skf_tensor b, skf_tensor c);
skf_tensor gelu_gate(skf_tensor a, skf_tensor b, skf_tensor c);
skf_tensor row_norm(skf_tensor a, skf_tensor b, skf_tensor c);
skf_tensor image_norm(skf_tensor a, skf_tensor b, skf_tensor c);
skf_tensor pixel_norm(skf_tensor a, skf_tensor b, skf_tensor c);
skf_tensor short_softmax(skf_tensor a, skf_tensor b, skf_tensor c);
skf_tensor cosine(skf_tensor a, skf_tensor b, skf_tensor c);
skf_tensor huber(skf_tensor a, skf_tensor b, skf_tensor c);

/* A Llama of 135M parameters, whose norms, rotary embedding and gates are such formulas. */
enum { LLAMA_VOCABULARY = 49152 };
skf_module *llama(void);

#endif
