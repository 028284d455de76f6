/* Prints an export's predictions for the frames in frames.h, on the host or on a bare Cortex-M4. */
#include "model.h"
#include "frames.h"

#ifdef __ARM_ARCH_7EM__
extern uint32_t stack_top[];
int main(void);

static void call_semihosting(uint32_t operation, const void *argument) {
    __asm__ volatile("mov r0, %0; mov r1, %1; bkpt 0xab" : : "r"(operation), "r"(argument) : "r0", "r1", "memory");
}

static void put_char(char character) { call_semihosting(3, &character); }
static void handle_reset(void) { call_semihosting(0x18, (const void *)(main() ? 0x20023 : 0x20026)); }
static void handle_fault(void) { call_semihosting(0x18, (const void *)0x20023); }

__attribute__((section(".vectors"), used)) static const struct {
    const void *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {handle_reset, handle_fault, handle_fault}};
#else
#include <stdio.h>
static void put_char(char character) { putchar(character); }
#endif

static void put_digits(uint32_t number) {
    if (number >= 10) put_digits(number / 10);
    put_char((char)('0' + number % 10));
}

static void put_number(int32_t number) {
    if (number < 0) put_char('-');
    put_digits((uint32_t)(number < 0 ? -number : number));
    put_char(' ');
}

static model_scratch scratch;
static int32_t max_stack_bytes;

/* Fills the scratch memory with garbage first. On the Cortex-M4, a canary pattern measures the stack use. */
static int classify(const model_frame *frame, uint32_t fill_seed, model_result *result) {
    int status;
    for (uint32_t index = 0; index < sizeof scratch / 4; index++) scratch.words[index] = (int32_t)((index + 1) * fill_seed);
#ifdef __ARM_ARCH_7EM__
    volatile uint32_t *stack;
    __asm__ volatile("mov %0, sp" : "=r"(stack));
    for (int32_t index = 1; index <= 1024; index++) stack[-index] = 0xdeadbeef;
#endif
    status = frame ? model_classify(frame, &scratch, result) : model_self_test(&scratch);
#ifdef __ARM_ARCH_7EM__
    for (int32_t index = max_stack_bytes / 4 + 1; index <= 1024; index++)
        if (stack[-index] != 0xdeadbeef) max_stack_bytes = 4 * index;
#endif
    return status;
}

int main(void) {
    model_result result;
    for (uint32_t run_index = 0; run_index < 2 * sizeof frames / sizeof *frames; run_index++) {
        int status = classify(&frames[run_index / 2], run_index % 2 ? 0x9e3779b9 : 0xffffffff, &result);
        put_number(status);
        if (status == MODEL_OK) {
            put_number(result.label);
            put_number(result.probability);
            put_number(result.out_of_distribution);
            for (int c = 0; c < MODEL_CLASS_COUNT; c++) put_number(result.scores[c]);
        }
        put_char('\n');
    }
    for (int c = 0; c < MODEL_CLASS_COUNT; c++)
        for (const char *character = model_labels[c]; *character; character++) put_char(*character);
    if (classify(0, 77, &result) != MODEL_OK || sizeof scratch != MODEL_SCRATCH_BYTES) return 1;
    put_char('\n');
    put_number(max_stack_bytes);
    return 0;
}
