// model.h on a Verilated design whose ports are `clk` and one for each slot.
#include "model.h"

#include <cstdio>
#include <string>

#include "Vtop.h"
#include "verilated.h"

// Filled by verilator_runtime.cpp.
extern thread_local std::string anesim_printed, anesim_failure;

namespace {

struct Model {
    VerilatedContext context;
    std::unique_ptr<Vtop> top;
};

// The blocks of a hierarchical build find their context through the thread.
Vtop &enter(void *model) {
    Verilated::threadContextp(&static_cast<Model *>(model)->context);
    return *static_cast<Model *>(model)->top;
}

template <class Port> void get(const Port &port, uint32_t *words) {
    words[0] = port;
    if (sizeof port > 4) words[1] = uint64_t{port} >> 32;
}

template <class Port> void set(Port &port, const uint32_t *words) {
    port = sizeof port > 4 ? uint64_t{words[1]} << 32 | words[0] : words[0];
}

template <std::size_t N> void get(const VlWide<N> &port, uint32_t *words) {
    for (std::size_t i = 0; i < N; i++) words[i] = port[i];
}

template <std::size_t N> void set(VlWide<N> &port, const uint32_t *words) {
    for (std::size_t i = 0; i < N; i++) port[i] = words[i];
}

}  // namespace

void *model_new(void) {
    Model *model = new Model;
    model->context.threads(ANESIM_THREADS);
    Verilated::threadContextp(&model->context);
    model->top.reset(new Vtop{&model->context});
    return model;
}

void model_free(void *model) {
    enter(model).final();
    delete static_cast<Model *>(model);
}

void model_set(void *model, uint32_t slot, const uint32_t *words) {
    Vtop &top = *static_cast<Model *>(model)->top;
    switch (slot) {
#define INPUT(number) case number: return set(top.slot##number, words);
#define OUTPUT(number)
#include "slots.inc"
#undef INPUT
#undef OUTPUT
    }
}

void model_get(void *model, uint32_t slot, uint32_t *words) {
    Vtop &top = *static_cast<Model *>(model)->top;
    switch (slot) {
#define INPUT(number) case number: return get(top.slot##number, words);
#define OUTPUT INPUT
#include "slots.inc"
    }
}

void model_settle(void *model) {
    Vtop &top = enter(model);
    top.clk = 0;
    top.eval();
}

const char *model_tick(void *model) {
    Vtop &top = enter(model);
    anesim_failure.clear();
    top.clk = 1;
    top.eval();
    if (anesim_failure.empty() && !anesim_printed.empty()) {
        fputs(anesim_printed.c_str(), stdout);
        fflush(stdout);
    }
    anesim_printed.clear();
    return anesim_failure.empty() ? nullptr : anesim_failure.c_str();
}
