/* What a compiled engine provides to the run loop in runner.c.
 *
 * A slot is one visible signal, numbered as in `Selection.slots`. Its value travels as
 * ceil(width / 32) words, least significant first, with zeros above its width. A new model holds
 * its power-up state and is not yet settled; its inputs are all set before it is.
 */
#ifndef ANESIM_MODEL_H
#define ANESIM_MODEL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

void *model_new(void);
void model_free(void *model);

/* Drives an input. The model is settled before the next get or tick. */
void model_set(void *model, uint32_t slot, const uint32_t *words);
void model_settle(void *model);
void model_get(void *model, uint32_t slot, uint32_t *words);

/* One rising edge of a settled model, which is settled again before the next get or tick.
 * Returns NULL, or the message of an assertion that failed. */
const char *model_tick(void *model);

#ifdef __cplusplus
}
#endif

#endif
