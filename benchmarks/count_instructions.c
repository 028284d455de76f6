/* Prints the instructions of one model_classify call, on QEMU's Cortex-M4 or RV32 with `-icount shift=0`.
 * FRAME_WIDTH and FRAME_HEIGHT give the frame's size, and HAS_DEPTH is defined if the model reads 16-bit depth. */
#include "model.h"

#ifdef __riscv
static void put_char(char character) { *(volatile char *)0x10000000 = character; }
static void stop_emulator(void) { *(volatile uint32_t *)0x100000 = 0x5555; }
static void start_counter(void) {}

static uint32_t read_counter(void) {
    uint32_t count;
    __asm__ volatile(".option push; .option arch, +zicsr; csrr %0, minstret; .option pop" : "=r"(count) : : "memory");
    return count;
}

__asm__(".text; .global start; start: li sp, 0x84000000; j run_benchmark");
#else
static void call_host(uint32_t operation, uintptr_t argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void put_char(char character) { call_host(3, (uintptr_t)&character); }
static void stop_emulator(void) { call_host(0x18, 0x20026); }

/* SysTick counts down from 2^24 at 25 MHz, and an instruction takes 1 ns, so the limit is 671M instructions. */
static volatile uint32_t *const systick = (volatile uint32_t *)0xe000e010;
static void start_counter(void) { systick[1] = 0xffffff, systick[2] = 0, systick[0] = 5; }
static uint32_t read_counter(void) { return (-systick[2] & 0xffffff) * 40; }

extern uint32_t stack_top[];
void run_benchmark(void);
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void);
} vectors = {stack_top, run_benchmark};
#endif

static void put_number(uint32_t number) {
    if (number > 9) put_number(number / 10);
    put_char((char)('0' + number % 10));
}

/* Prints nothing if the self-test or the call fails. */
void run_benchmark(void) {
    static uint16_t samples[FRAME_WIDTH * FRAME_HEIGHT];
    static model_scratch scratch;
    static model_frame frame = {
        .pixels = samples,
        .format = MODEL_RGB565_LE,
        .width = FRAME_WIDTH,
        .height = FRAME_HEIGHT,
#ifdef HAS_DEPTH
        .depth = samples,
#endif
    };
    model_result result;
    for (uint32_t index = 0; index < FRAME_WIDTH * FRAME_HEIGHT; index++)
        samples[index] = (uint16_t)(index * index * 2654435761u >> 16);
    if (model_self_test(&scratch) == MODEL_OK) {
        start_counter();
        const uint32_t start_count = read_counter();
        if (model_classify(&frame, &scratch, &result) == MODEL_OK) put_number(read_counter() - start_count);
    }
    stop_emulator();
}
