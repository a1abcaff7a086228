// What every design shares, compiled once: Verilator's runtime and the clock loop.
#include <cstdarg>
#include <cstdio>
#include <string>

thread_local std::string anesim_printed;  // by the design, since the last tick
thread_local std::string anesim_failure;

// Holds the design's output until it is known whether it belongs to an assertion.
static int hold(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    anesim_printed += text;
    return length;
}

#define VL_PRINTF hold
#define VL_USER_STOP
#include "verilated.cpp"
#include "verilated_dpi.cpp"
#include "verilated_threads.cpp"

// A failed assertion must not end the process. Verilator's own complaint follows the design's.
void vl_stop(const char *, int, const char *) {
    std::string message = anesim_printed.substr(0, anesim_printed.rfind("\n[0] %"));
    if (anesim_failure.empty()) anesim_failure = "Assertion violated: " + message;
}

extern "C" {
#include "runner.c"
}
